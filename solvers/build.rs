//! Tells the program what built it, for its artifacts.

use std::env::var;
use std::process::Command;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let compiler = String::from_utf8(Command::new(var("RUSTC")?).arg("--version").output()?.stdout)?;
    let manifest = std::fs::read_to_string("Cargo.toml")?;
    let pinned = manifest.lines().filter_map(|line| {
        let (name, rest) = line.split_once(" = { version = \"=")?;
        Some(format!("{name} {}", rest.split('"').next()?))
    });
    println!("cargo::rustc-env=COMPILER={}", compiler.trim());
    println!("cargo::rustc-env=OPT_LEVEL={}", var("OPT_LEVEL")?);
    println!("cargo::rustc-env=LIBRARIES={}", Vec::from_iter(pinned).join(","));
    println!("cargo::rerun-if-changed=Cargo.toml");
    Ok(())
}
