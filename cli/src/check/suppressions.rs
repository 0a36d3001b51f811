//! The suppressions file: `KIND [VARIABLE [FILE[:LINE[:COLUMN]]]]` on each line.

use anyhow::{Context, Result, anyhow, bail};
use offramp_formats::finding::{Finding, Kind};
use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};
use std::path::PathBuf;

struct Rule {
    /// `None` for any.
    kind: Option<Kind>,
    variable: String,
    file: String,
    line: Option<u32>,
    /// Messages give a column only for the related locations, so such a rule matches those too.
    has_column: bool,
}

pub struct Suppressions(Vec<Rule>);

impl Suppressions {
    pub fn read_files(paths: &[PathBuf]) -> Result<Self> {
        let mut rules = Vec::new();
        for path in paths {
            let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
            for (line, number) in text.replace("\r\n", "\n").split(['\n', '\r']).zip(1..) {
                rules.extend(Rule::parse_line(line).with_context(|| format!("{}:{number}", path.display()))?);
            }
        }
        Ok(Self(rules))
    }

    pub fn is_suppressed(&self, finding: &Finding) -> bool {
        self.0.iter().any(|rule| rule.matches_finding(finding))
    }
}

/// Splits at white space that is outside brackets and quotes, and stops at a comment.
fn split_words(line: &str) -> Result<Vec<String>> {
    let (mut words, mut depth, mut is_quoted) = (vec![String::new()], 0, false);
    for character in line.chars() {
        let word = words.last_mut().expect("never empty");
        depth += i32::from(character == '[' && !is_quoted) - i32::from(character == ']' && !is_quoted);
        match character {
            '"' | '\'' | '“' | '”' | '‘' | '’' => is_quoted = !is_quoted,
            '#' if word.is_empty() && !is_quoted => break,
            _ if character.is_whitespace() && depth == 0 && !is_quoted => words.push(String::new()),
            _ => word.push(character),
        }
    }
    if is_quoted || depth != 0 {
        bail!("a quote or a bracket is not closed");
    }
    words.retain(|word| !word.is_empty());
    Ok(words)
}

impl Rule {
    fn parse_line(line: &str) -> Result<Option<Self>> {
        let words = split_words(line)?;
        let Some(kind) = words.first() else { return Ok(None) };
        if let Some(extra) = words.get(3) {
            bail!(
                "unexpected '{extra}': write KIND [VARIABLE [FILE[:LINE[:COLUMN]]]], with quotes around a name with spaces"
            );
        }
        let kind = kind.trim_matches(['[', ']']).to_lowercase().replace('_', "-");
        let kind = (kind != "*").then(|| Kind::deserialize(StrDeserializer::<Error>::new(&kind))).transpose();
        let kind = kind.map_err(|error| anyhow!("{}", error.to_string().replacen("variant", "kind", 1)))?;
        let get_word = |index: usize| words.get(index).map_or("*", String::as_str);
        // A location may be pasted from a report, with the punctuation after it.
        let mut parts = get_word(2).trim_end_matches([':', ',', ')']).splitn(3, ':');
        let file = parts.next().unwrap_or_default().trim_start_matches("./").into();
        let parse_number = |text: Option<&str>, name| {
            let parse = |text: &str| text.parse::<u32>().map_err(|_| anyhow!("'{text}' is not a {name} number"));
            text.filter(|&text| text != "*").map(parse).transpose()
        };
        let (line, column) = (parse_number(parts.next(), "line")?, parse_number(parts.next(), "column")?);
        Ok(Some(Self { kind, variable: remove_whitespace(get_word(1)), file, line, has_column: column.is_some() }))
    }

    fn matches_finding(&self, finding: &Finding) -> bool {
        // `a` stands for `a[0:n]` too, and `b.c` for `src/b.c`.
        let variable = remove_whitespace(finding.variable.as_deref().unwrap_or_default());
        let mut variables = variable.match_indices('[').map(|(end, _)| &variable[..end]).chain([&*variable]);
        let matches_location = |file: &str, line| {
            let mut files = file.match_indices('/').map(|(slash, _)| &file[slash + 1..]).chain([file]);
            self.line.is_none_or(|expected| Some(expected) == line)
                && files.any(|file| matches_pattern(&self.file, file))
        };
        let mut related = finding.related.iter().filter(|_| self.has_column);
        self.kind.is_none_or(|kind| kind == finding.kind)
            && variables.any(|variable| matches_pattern(&self.variable, variable))
            && (matches_location(finding.file.as_deref().unwrap_or_default(), finding.line)
                || related.any(|location| matches_location(&location.file, Some(location.line))))
    }
}

fn remove_whitespace(text: &str) -> String {
    text.split_whitespace().collect()
}

/// `*` in the pattern matches any text.
fn matches_pattern(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    between.and_then(|text| middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1))).is_some()
}
