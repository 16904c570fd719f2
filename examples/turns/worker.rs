//! A worker for the `paired` schedule. Build: rustc -O --edition=2024 worker.rs

use std::env;
use std::error::Error;
use std::fs::File;
use std::hint::black_box;
use std::io::{BufRead, BufReader, Write};
use std::time::Instant;

/// Put your own code here.
fn work(size: u64) -> u64 {
    (0..size).map(black_box).sum()
}

fn main() -> Result<(), Box<dyn Error>> {
    let size = env::args().nth(1).map_or(Ok(10_000), |size| size.parse())?;
    let path = |name| env::var_os(name).ok_or("run this from a plan whose schedule is `paired`");
    let requests = BufReader::new(File::open(path("QUARTET_REQUESTS")?)?);
    let mut replies = File::create(path("QUARTET_REPLIES")?)?;

    writeln!(replies, "ready")?;
    for request in requests.lines() {
        let calls: u32 = request?.parse()?;
        let start = Instant::now();
        for _ in 0..calls {
            black_box(work(size));
        }
        writeln!(replies, "{}", start.elapsed().as_nanos())?;
    }
    Ok(())
}
