//! The report in the Static Analysis Results Interchange Format, version 2.1.0.

use super::summary::{Summary, get_kind_name};
use offramp_formats::finding::Finding;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::path::Path;

pub fn create_log(summary: &Summary) -> Value {
    let levels = [(&summary.findings, "error"), (&summary.notes, "note")];
    let results =
        levels.iter().flat_map(|(findings, level)| findings.iter().map(|finding| create_result(finding, level)));
    let kinds: BTreeSet<_> =
        summary.findings.iter().chain(&summary.notes).map(|finding| get_kind_name(finding.kind)).collect();
    let notifications =
        summary.incomplete.iter().map(|cause| json!({ "level": "error", "message": create_message(cause) }));
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": {
                "name": "offramp check",
                "version": env!("CARGO_PKG_VERSION"),
                "rules": Vec::from_iter(kinds.iter().map(|kind| json!({ "id": kind }))),
            } },
            "invocations": [{
                "executionSuccessful": summary.incomplete.is_empty(),
                "toolExecutionNotifications": Vec::from_iter(notifications),
            }],
            "results": Vec::from_iter(results),
        }],
    })
}

fn create_result(finding: &Finding, level: &str) -> Value {
    let location = match (&finding.file, finding.line, &finding.function) {
        (Some(file), Some(line), _) => Some(json!({ "physicalLocation": create_physical_location(file, line) })),
        (_, _, function) => function.as_ref().map(|name| json!({ "logicalLocations": [{ "name": name }] })),
    };
    let related = finding.related.iter().zip(0..).map(|(location, id)| {
        let physical_location = create_physical_location(&location.file, location.line);
        json!({ "id": id, "physicalLocation": physical_location, "message": create_message(&location.role) })
    });
    json!({
        "ruleId": get_kind_name(finding.kind),
        "level": level,
        "message": create_message(&format!("{}. Fix: {}.", finding.message, finding.fix)),
        "locations": Vec::from_iter(location),
        "relatedLocations": Vec::from_iter(related),
        "occurrenceCount": finding.count,
    })
}

/// Brackets would start a link, and braces a placeholder.
fn create_message(text: &str) -> Value {
    let text = text.replace('\\', r"\\").replace('[', r"\[").replace(']', r"\]").replace('{', "{{").replace('}', "}}");
    json!({ "text": text })
}

/// Code review services match paths that are relative to the checkout, which is normally the current directory.
fn create_physical_location(file: &str, line: u32) -> Value {
    let directory = std::env::current_dir().unwrap_or_default();
    let path = Path::new(file).strip_prefix(directory).unwrap_or(Path::new(file));
    let encode_byte = |&byte: &u8| match byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    let encoded: String = path.as_os_str().as_encoded_bytes().iter().map(encode_byte).collect();
    let uri = if path.is_absolute() { format!("file://{encoded}") } else { encoded.trim_start_matches("./").into() };
    json!({ "artifactLocation": { "uri": uri }, "region": { "startLine": line.max(1) } })
}
