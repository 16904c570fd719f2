//! Real build systems, whose defaults make both sides load one copy of the code.

use libtest_mimic::Trial;
use serde_json::json;

use crate::support::{Running, Site, artifact, fixed_plan};
use crate::trials;

const SIDES: [(&str, u64); 2] = [("old", 1000), ("new", 2000)];

pub fn trials() -> Vec<Trial> {
    let installed = std::env::var_os("QUARTET_TEST_HARNESSES").is_some();
    trials![a_cmake_project_with_a_shared_library if installed, a_python_project_with_an_editable_install if installed]
}

fn shell(site: &Site, script: &str) {
    Running::of(site.command("sh").args(["-ec", script])).finish().expect(0);
}

/// An artifact as a format string, in which `sample` stands for each round's time.
fn template(sample: &str) -> String {
    json!(artifact(&[("work", 111)]).to_string().replace("111", sample)).to_string()
}

fn a_cmake_project_with_a_shared_library() {
    let site = Site::new();
    let project = "cmake_minimum_required(VERSION 3.14)\nproject(demo C)\nadd_library(work SHARED work.c)\n\
                   add_executable(bench bench.c)\ntarget_link_libraries(bench work)";
    let report = format!("fprintf(fopen(a[1], \"w\"), {}, work());", template("%1$d"));
    site.write("source/CMakeLists.txt", project);
    site.write(
        "source/bench.c",
        format!("#include <stdio.h>\nint work(void);\nint main(int n, char **a) {{ {report} }}"),
    );
    let build = |flags: &str| {
        for (stage, ns) in SIDES {
            site.write("source/work.c", format!("int work(void) {{ return {ns}; }}"));
            let compile = format!("cmake -S source -B build {flags}; cmake --build build --clean-first");
            shell(&site, &format!("{compile}; mkdir -p {stage}; cp build/bench build/libwork.so {stage}"));
        }
    };
    build("");
    site.submit(&fixed_plan(), &[]).expect(4).says("build/libwork.so was loaded").says("USE_ORIGIN=ON");
    build("-DCMAKE_BUILD_RPATH_USE_ORIGIN=ON");
    site.controller(&["submit", "plan.json"]).expect(1);
}

fn a_python_project_with_an_editable_install() {
    let site = Site::new();
    site.write("checkout/pyproject.toml", "[project]\nname = 'work'\nversion = '1'");
    let bench = format!("import sys, work\nopen(sys.argv[1], 'w').write({}.replace('NS', work.NS))", template("NS"));
    for (folder, ns) in SIDES.into_iter().chain([("checkout", 2000)]) {
        site.write(&format!("{folder}/src/work/__init__.py"), format!("NS = '{ns}'"));
        site.write(&format!("{folder}/bench.py"), &bench);
    }
    shell(&site, "python3 -m venv env; env/bin/pip install --quiet --editable checkout");
    let mut plan = fixed_plan();
    plan["configurations"][0]["command"] = json!([site.at("env/bin/python"), "{stage}/bench.py", "{output}"]);
    site.submit(&plan, &[]).expect(4).says("checkout/src/work/__init__.py").says(r#""PYTHONPATH": "{stage}/src/""#);
    plan["env"] = json!({"PYTHONPATH": "{stage}/src/"});
    site.write("fixed.json", plan.to_string());
    site.controller(&["submit", "fixed.json"]).expect(1);
}
