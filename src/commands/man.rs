//! `tune man`: the manual pages.

use std::fs;
use std::path::{Path, PathBuf};

use clap::CommandFactory;
use tune_files::{Error, InFile, Result, write_output};
use tune_toolchain::Scratch;

use crate::Cli;
use crate::commands::Status;
use crate::output::print;

/// Prints the main manual page, or writes one for each command
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tune man -o ~/.local/share/man/man1")]
pub struct Args {
    /// The folder for all the pages
    #[arg(long, short, value_name = "FOLDER")]
    output: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<Status> {
    match &args.output {
        Some(folder) => write_pages(folder)?,
        None => {
            let mut page = Vec::new();
            clap_mangen::Man::new(Cli::command()).render(&mut page).map_err(Error::bug)?;
            print(String::from_utf8_lossy(&page))?;
        }
    }
    Ok(Status::Done)
}

fn write_pages(folder: &Path) -> Result<()> {
    let drafts =
        fs::create_dir_all(folder).and_then(|()| Scratch::within(folder)).in_file(folder)?;
    clap_mangen::generate_to(Cli::command(), &drafts).in_file(folder)?;
    for draft in fs::read_dir(&drafts).in_file(folder)? {
        let draft = draft.in_file(folder)?;
        write_output(&folder.join(draft.file_name()), fs::read(draft.path()).in_file(folder)?)?;
    }
    Ok(())
}
