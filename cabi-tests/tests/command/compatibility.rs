//! Files that release 0.1.0 wrote, for `launch/recorded.c` and `command/transfer_patterns.c`, still open.

use crate::profile::filter_spans;
use crate::*;
use std::fs;

fn get_fixture(name: &str) -> PathBuf {
    paths::get_source_directory().join("command/release-0.1.0").join(name)
}

#[test]
fn version_1_recording_replays() {
    let table = make_offramp_run(["replay"]).arg(get_fixture("recording")).expect_success().stdout;
    assert!(table.contains("run_step") && table.contains("matches"), "{table}");
}

#[test]
fn version_1_profile_is_reported() {
    let trace = paths::create_scratch_directory("profile-version-1").join("trace.json");
    let run = make_offramp_run(["report", "--trace"]).arg(&trace).arg(get_fixture("profile"));
    let table = run.expect_success().stdout;
    assert!(table.contains("transfer_patterns.c:15") && table.contains("9 of 10 uploads sent the same"), "{table}");
    assert_eq!(filter_spans(&read_json(&trace), "kernel").len(), 10);
}

#[test]
fn directories_copied_through_windows_or_macos_still_open() {
    for (fixture, command) in [("recording", "replay"), ("profile", "report")] {
        let directory = paths::create_scratch_directory(&format!("copied-{fixture}"));
        for entry in fs::read_dir(get_fixture(fixture)).unwrap().map(Result::unwrap) {
            let (name, mut bytes) = (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap());
            if name.ends_with(".json") {
                bytes = format!("\u{feff}{}", str::from_utf8(&bytes).unwrap().replace('\n', "\r\n")).into();
            }
            fs::write(directory.join(&name), bytes).unwrap();
            fs::write(directory.join(format!("._{name}")), b"\0\x05\x16\x07Mac OS X").unwrap();
        }
        let get_first_line = |directory| {
            let stdout = make_offramp_run([command]).arg(directory).expect_success().stdout;
            stdout.lines().next().map(String::from)
        };
        assert_eq!(get_first_line(directory), get_first_line(get_fixture(fixture)));
    }
}
