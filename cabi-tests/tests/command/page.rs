//! The page that `--html` writes, in headless Chromium.

use crate::*;
use serde_json::json;
use std::fs;
use std::os::unix::fs::MetadataExt;

const MARKUP: &str = "// </script><!-- <img src=x onerror='document.body.remove()'> {data} &amp;";

/// Runs `command/page_test.js` in a copy of `page`.
fn run_in_browser(page: &Path) -> Value {
    let script = fs::read_to_string(paths::get_source_directory().join("command/page_test.js")).unwrap();
    let copy = page.with_file_name("tested.html");
    fs::write(&copy, fs::read_to_string(page).unwrap() + &format!("<script type=module>{script}</script>")).unwrap();
    let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                 --disable-component-update --disable-sync --window-size=1280,800 --dump-dom";
    let is_root = copy.metadata().unwrap().uid() == 0;
    let run = make_standalone_run("chromium").args(flags.split(' ')).args(is_root.then_some("--no-sandbox"));
    let outcome =
        run.arg(format!("--user-data-dir={}", page.with_file_name("browser").display())).arg(copy).expect_success();
    let body = outcome.stdout.split_once("<body>").and_then(|(_, rest)| rest.rsplit_once("</body>"));
    serde_json::from_str(body.unwrap().0).unwrap_or_else(|_| panic!("a script failed: {outcome}"))
}

#[test]
fn the_page_sorts_zooms_and_shows_source_as_text() {
    let directory = paths::create_scratch_directory("profile-page");
    let (source, page, profiles) =
        (directory.join("<img src=y>.cpp"), directory.join("page.html"), directory.join("kept"));
    let text = fs::read_to_string(paths::get_source_directory().join("command/call_sites.cpp")).unwrap() + MARKUP;
    fs::write(&source, text.replace('\n', "\r\n")).unwrap();
    let program = Build::openmp(&source).flags(["-g", "-DWRAPPER_ATTRIBUTES="]).build();
    make_offramp_run(["profile", "--html"]).arg(&page).arg("-o").arg(&profiles).arg(program).expect_success();
    let from_profile = fs::read_to_string(&page).unwrap();
    make_offramp_run(["report", "--html"]).arg(&page).arg(&profiles).expect_success();
    assert!(from_profile == fs::read_to_string(&page).unwrap() && !from_profile.contains("://"));

    let results = run_in_browser(&page);
    let get_texts = |key: &str| Vec::from_iter(get_array(&results[key]).iter().map(|text| text.as_str().unwrap()));
    let parse_percent = |text: &str| text.split([' ', '%']).nth(1).unwrap().parse::<f64>().unwrap();
    assert!((get_texts("split").into_iter().map(parse_percent).sum::<f64>() - 100.0).abs() < 0.3, "{results}");
    let directives = ["7 update", "15 enter data", "19 target"].map(|suffix| format!("<img src=y>.cpp:{suffix}"));
    assert_eq!(get_texts("byName"), directives);
    assert_ne!(results["byName"], results["byTime"]);
    assert_eq!(
        get_texts("details").iter().filter(|text| text.starts_with("from main at <img")).count(),
        2,
        "{results}"
    );
    assert!(get_texts("directives").iter().all(|line| line.starts_with("#pragma omp target")), "{results}");
    assert_eq!(get_texts("costs").iter().filter(|cost| cost.ends_with("%, 2×")).count(), 3, "{results}");
    assert_eq!(get_texts("sourceLines"), Vec::from_iter(text.lines()));
    assert_eq!(results["tooltip"], "device 0 memory: 8.01 MB");
    let flags = ["imageCount", "linksResolve", "zoomChanges", "resetRestores"].map(|key| &results[key]);
    assert_eq!(json!(flags), json!([0, [true, true, true], [true, true], true]));
}
