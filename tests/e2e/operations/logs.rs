//! JSON logs, and the settings of this area.

use super::*;

/// The level and the message of each line, all of which must be JSON.
fn lines(finished: &Finished) -> Vec<String> {
    let line = |text: &str| {
        let line: Value = serde_json::from_str(text).unwrap_or_else(|_| panic!("not JSON: {text}"));
        line["timestamp"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        format!("{} {}", line["level"].as_str().unwrap(), line["message"].as_str().unwrap())
    };
    finished.stderr.lines().map(line).collect()
}

#[test]
fn every_line_is_json_by_flag_or_by_configuration() {
    for setup in [Setup::default().arg("--log-format=json"), configured("logging: {format: json}")] {
        let lines = lines(&setup.env("STOWAGE_LOG", "info,=!=").start().stop("TERM"));
        for start in ["WARN STOWAGE_LOG", "INFO listening on", "INFO stopping"] {
            assert!(lines.iter().any(|line| line.starts_with(start)), "{start}: {lines:?}");
        }
    }
    let text = configured("logging: {format: json}").arg("--log-format=text").start().stop("TERM");
    assert!(!text.stderr.starts_with('{'), "{text:?}");
}

#[test]
fn errors_at_the_start_are_json_too() {
    let json = |rest: &str| configured(&format!("logging: {{format: json}}\n{rest}"));
    for (setup, code, mentions) in [
        (Setup::default().arg("--log-format").arg("json").arg("--no-such-flag"), 2, "--no-such-flag"),
        (Setup::default().arg("--log-format=json").arg("-c").arg("missing.yaml"), 1, "missing.yaml"),
        (configured("logging: {format: xml}").arg("--log-format=json"), 1, "text, json"),
        (json("tracing: {samplingRatio: 2}"), 1, "from 0 to 1"),
        (json("tracing: {endpoint: 'ftp://127.0.0.1:1'}"), 1, "http://"),
        (json("shutdown: {delay: 5}"), 1, "not a duration"),
        (json("shutdown: {timout: 5s}"), 1, "timeout"),
    ] {
        let finished = setup.fail_to_start();
        let said = lines(&finished).iter().any(|line| line.starts_with("ERROR") && line.contains(mentions));
        assert!(finished.code == Some(code) && said, "{mentions}: {finished:?}");
    }
}

#[test]
fn a_cluster_that_starts_empty_says_so() {
    let finished = Setup::default().start().stop("TERM");
    assert!(finished.stderr.contains("default.redb, as an empty cluster"), "{finished:?}");
}
