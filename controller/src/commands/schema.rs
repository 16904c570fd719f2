//! `schema`: JSON Schemas, from the types that read the files.

use quartet_campaign::plan::Plan;
use schemars::schema_for;

use crate::exit::Exit;
use crate::fleet::FleetFile;
use crate::formats::artifact;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum File {
    Plan,
    Fleet,
    Artifact,
}

pub fn run(file: File) -> Exit {
    let schema = match file {
        File::Plan => schema_for!(Plan),
        File::Fleet => schema_for!(FleetFile),
        File::Artifact => schema_for!(artifact::File),
    };
    Exit::ok(format!("{:#}\n", schema.as_value()))
}
