//! Campaigns on this machine, through the real binaries. Workers write fixed samples, so no result depends on speed.

mod ab;
mod evidence;
mod freezing;
mod projects;
mod schedules;
mod stored;
#[path = "../support/mod.rs"]
mod support;
mod workers;
