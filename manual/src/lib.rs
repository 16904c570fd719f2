//! The subcommands that all three programs have: shell completions and man pages, made from their own help.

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
                io::stdout()
                    .write_all(&script)
                    .or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
            }
            Self::Man { folder } => {
                program.build();
                let written = std::fs::create_dir_all(folder).and_then(|()| write_pages(&program, folder));
                written.map_err(|error| io::Error::other(format!("cannot write to {}: {error}", folder.display())))
            }
        }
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
