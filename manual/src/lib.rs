//! What the three command lines share: shell completions and man pages made from their own help, and printing.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap_complete::Shell;
use clap_mangen::Man;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the script that completes this program's command lines in a shell
    Completions { shell: Shell },
    /// Write the man pages of this program and its subcommands
    Man {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
}

impl Command {
    /// `Program` is the whole command line that this is a part of.
    pub fn run<Program: clap::CommandFactory>(&self) -> io::Result<()> {
        let mut program = Program::command().disable_help_subcommand(true);
        match self {
            Self::Completions { shell } => {
                let (name, mut script) = (program.get_name().to_owned(), Vec::new());
                clap_complete::generate(*shell, &mut program, name, &mut script);
                print(&script)
            }
            Self::Man { folder } => {
                program.build();
                let written = std::fs::create_dir_all(folder).and_then(|()| write_pages(&program, folder));
                written.map_err(|error| io::Error::other(format!("cannot write to {}: {error}", folder.display())))
            }
        }
    }
}

/// Writes to stdout. A reader that has seen enough, such as `head`, is no error.
pub fn print(bytes: &[u8]) -> io::Result<()> {
    match io::stdout().write_all(bytes) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(io::Error::other(format!("cannot write to stdout: {error}")))
        }
        _ => Ok(()),
    }
}

fn write_pages(command: &clap::Command, folder: &Path) -> io::Result<()> {
    let man = Man::new(command.clone()).source(concat!("Quartet ", env!("CARGO_PKG_VERSION")));
    let mut page = Vec::new();
    man.render(&mut page)?;
    // Examples must keep their lines, which roff would otherwise join.
    let page = String::from_utf8_lossy(&page).replace(".SH EXTRA\n", ".SH NOTES\n.nf\n");
    std::fs::write(folder.join(man.get_filename()), page)?;
    command.get_subcommands().filter(|it| !it.is_hide_set()).try_for_each(|it| write_pages(it, folder))
}
