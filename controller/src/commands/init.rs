//! `init`: a plan to start from.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;
use serde_json::json;

use crate::exit::{self, Exit};

#[derive(clap::Args)]
pub struct Args {
    /// The file to write. An existing one is left alone
    #[arg(default_value = "plan.json")]
    file: PathBuf,
    /// Write a short calibration of the built-in CG solver, which runs anywhere
    #[arg(long, conflicts_with = "baseline_dir")]
    quickstart: bool,
    /// The folder of the old build, relative to the plan
    #[arg(long, value_name = "DIR", requires_all = ["current_dir", "command"])]
    baseline_dir: Option<String>,
    /// The folder of the new build, relative to the plan
    #[arg(long, value_name = "DIR", requires = "baseline_dir")]
    current_dir: Option<String>,
    /// The benchmark, in which `{stage}` stands for either folder
    #[arg(last = true, requires = "baseline_dir")]
    command: Vec<String>,
}

pub fn run(args: &Args) -> exit::Result {
    let plan =
        if args.quickstart { include_str!("../../../examples/quickstart.json").into() } else { comparison(args) };
    let file = args.file.display();
    let written = std::fs::File::create_new(&args.file).and_then(|mut file| file.write_all(plan.as_bytes()));
    written.with_context(|| format!("cannot write {file}; name a new file"))?;
    Ok(Exit::ok(format!("Wrote {file}. Run it with `controller submit {file}`.\n")))
}

fn comparison(args: &Args) -> String {
    let (stages, command) = match (&args.baseline_dir, &args.current_dir) {
        (Some(baseline), Some(current)) => {
            let stage = |root| {
                format!("{{ \"package_root\": {}, \"exclude\": [\".git\", \".env\", \".env.*\"] }}", json!(root))
            };
            let stages = format!("\n    \"baseline\": {},\n    \"current\": {}\n  ", stage(baseline), stage(current));
            (stages, json!(args.command).to_string())
        }
        _ => (String::new(), r#"{ "baseline": ["sleep", "0.02"], "current": ["sleep", "0.01"] }"#.to_owned()),
    };
    format!(
        r#"{{
  "schema_version": 1,
  "mode": "comparison",
  "schedule": "sequential",
  "budget": 0.05,
  "stages": {{{stages}}},
  "configurations": [
    {{
      "name": "main",
      "command": {command},
      "format": "wall"
    }}
  ]
}}
"#
    )
}
