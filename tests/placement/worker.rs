//! The jobs that a shell script cannot do.

use std::hint::black_box;
use std::process::ExitCode;

use rustix::fs::{XattrFlags, setxattr};

use crate::direct;

pub fn main(words: &[String]) -> ExitCode {
    match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["touch", mebibytes] => drop(touch(mebibytes.parse().unwrap())),
        ["repin", cpu] => {
            return if quartet_host::affinity::pin(&[cpu.parse().unwrap()]).is_ok() { 0 } else { 9 }.into();
        }
        ["spin", cpu] => spin(cpu.parse().unwrap()),
        ["mark-delegated"] => setxattr(".", "user.delegate", b"1", XattrFlags::empty()).unwrap(),
        ["pages"] => print_pages(),
        ["agent", script] => drop(direct::run(&direct::shell(script))),
        other => panic!("unknown job {other:?}"),
    }
    ExitCode::SUCCESS
}

fn spin(cpu: u32) -> ! {
    quartet_host::affinity::pin(&[cpu]).unwrap();
    eprintln!("spinning");
    loop {
        std::hint::spin_loop();
    }
}

fn touch(mebibytes: usize) -> Vec<u8> {
    black_box(vec![1; mebibytes << 20])
}

/// Prints the process's own view of its CPUs, and of the nodes that hold a fresh allocation.
fn print_pages() {
    let memory = touch(8);
    let maps = std::fs::read_to_string("/proc/self/numa_maps").unwrap();
    let start = |line: &&str| usize::from_str_radix(line.split(' ').next().unwrap(), 16).unwrap();
    let mapping = maps.lines().rfind(|line| start(line) <= memory.as_ptr() as usize).unwrap();
    let nodes: Vec<_> =
        mapping.split(' ').filter_map(|word| Some(word.strip_prefix('N')?.split_once('=')?.0)).collect();
    println!("cpus {:?}, pages on {}", quartet_host::affinity::current().unwrap(), nodes.join(" and "));
}
