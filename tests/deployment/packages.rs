//! Both ways to install, each far from the checkout. `QUARTET_TEST_INSTALLED` is the root of a `cargo install --git`.

use libtest_mimic::Trial;

use crate::support::*;
use crate::{build_deb, trials};

const INSTALLED: &str = "QUARTET_TEST_INSTALLED";

pub fn trials() -> Vec<Trial> {
    let is_installed = std::env::var_os(INSTALLED).is_some();
    trials![cargo_install_runs_the_quickstart if is_installed, the_deb_runs_the_quickstart_on_a_clean_root if is_installed]
}

fn controller() -> String {
    format!("{}/bin/controller", std::env::var(INSTALLED).unwrap())
}

/// On a noisy machine any verdict will do, but the campaign must be complete.
const QUICKSTART: &str = "controller init --quickstart && { controller submit plan.json --output-dir out || [ $? != 4 ]; } && controller verify out";

fn cargo_install_runs_the_quickstart() {
    let site = Site::new();
    let path = controller().replace("/bin/controller", "/bin");
    Running::of(site.command("/bin/sh").args(["-c", QUICKSTART]).env("PATH", path))
        .finish()
        .expect(0)
        .says("poisson-8");
}

fn the_deb_runs_the_quickstart_on_a_clean_root() {
    let site = Site::new();
    let package = build_deb(&site, &controller());
    // The oldest glibc that docs/deployment.md promises.
    Running::of(site.command("dpkg-deb").args(["--field", &package, "Depends"])).finish().says("libc6 (>= 2.34)");
    site.script(
        "use.sh",
        &format!(
            "cd /tmp && {QUICKSTART} || exit
             cmp plan.json /usr/share/doc/quartet/examples/quickstart.json
             ls /usr/share/man/man1/controller-submit.1.gz /usr/share/bash-completion/completions/agent
             cmp /lib/systemd/system/quartet-agent.service /usr/share/quartet/ansible/roles/quartet/files/quartet-agent.service"
        ),
    );
    let mut root = site.command("mmdebstrap");
    root.args(["--variant=apt", "--dpkgopt=force-unsafe-io", &format!("--include={package}")]);
    root.arg("--hook-dir=/usr/share/mmdebstrap/hooks/file-mirror-automount");
    root.arg(r#"--customize-hook=env -i PATH=/usr/bin:/bin /usr/sbin/chroot --userspec=nobody "$1" sh -e <use.sh"#);
    root.arg(r#"--customize-hook=chroot "$1" dpkg --purge quartet"#).args(["bookworm", "/dev/null"]);
    Running::of(&mut root).finish().expect(0).says("poisson-8");
}
