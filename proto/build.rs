use std::path::PathBuf;
use std::{env, fs};

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=quartet.proto");
    let descriptors = protox::compile(["quartet.proto"], ["."])?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), descriptors.encode_to_vec())?;
    tonic_prost_build::configure()
        .btree_map(".")
        .bytes(".quartet.v1.Job.trees")
        .bytes(".quartet.v1.SubmitRequest.data")
        .bytes(".quartet.v1.FollowReply.journal")
        .compile_fds(descriptors)?;
    Ok(())
}
