//! `/livez` and `/readyz`, in kube-apiserver's form.

use http::{StatusCode, Uri};

use crate::control::{Health, Verdict};

struct Check {
    name: String,
    verdict: Verdict,
    /// Whether its failure is the whole probe's.
    decides: bool,
}

fn checks(probe: &str, health: &Health) -> Option<Vec<Check>> {
    let deciding = |name: &str, verdict| Check { name: name.to_owned(), verdict, decides: true };
    let mut checks = vec![deciding("ping", Verdict::Up)];
    match probe {
        "livez" => {}
        "readyz" | "healthz" => {
            checks.extend([deciding("definitions", health.definitions()), deciding("shutdown", health.shutdown())]);
            checks.extend(Some(deciding("policy", health.policy())).filter(|check| check.verdict != Verdict::Up));
            for (kind, verdicts) in [("cluster", health.clusters()), ("kms-provider", health.kms_providers())] {
                let check = |(name, verdict)| Check {
                    name: format!("{kind}/{name}"),
                    verdict: public(verdict),
                    decides: false,
                };
                checks.extend(verdicts.into_iter().map(check));
            }
        }
        _ => return None,
    }
    Some(checks)
}

/// Anyone may ask here, and a cluster's cause names its endpoints and the files of its credentials.
fn public(verdict: Verdict) -> Verdict {
    match verdict {
        Verdict::Down(_) => Verdict::Down("the log and `stowage backends` say why".to_owned()),
        Verdict::Up | Verdict::Pending => verdict,
    }
}

/// `None` if there is no such probe or check.
pub fn answer(uri: &Uri, health: &Health) -> Option<(StatusCode, String)> {
    let path = uri.path().trim_matches('/');
    let (probe, only) = path.split_once('/').unzip();
    let probe = probe.unwrap_or(path);
    let checks = checks(probe, health)?;
    let Some(only) = only else { return Some(summary(probe, &checks, uri.query().unwrap_or_default())) };
    Some(match checks.into_iter().find(|check| check.name == only)?.verdict {
        Verdict::Up => (StatusCode::OK, "ok".to_owned()),
        Verdict::Pending => (StatusCode::SERVICE_UNAVAILABLE, format!("{only} failed: the first try has not ended")),
        Verdict::Down(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{only} failed: {why}")),
    })
}

fn summary(probe: &str, checks: &[Check], query: &str) -> (StatusCode, String) {
    let query = query.replace("%2F", "/").replace("%2f", "/");
    let parameters: Vec<_> = query.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, ""))).collect();
    let (mut lines, mut passes) = (String::new(), true);
    for Check { name, verdict, decides } in checks {
        lines += &if parameters.contains(&("exclude", name)) {
            format!("[+]{name} excluded: ok\n")
        } else if *verdict == Verdict::Up {
            format!("[+]{name} ok\n")
        } else {
            passes &= !decides;
            format!("[-]{name} failed: see /{probe}/{name}\n")
        };
    }
    match (passes, parameters.iter().any(|(name, _)| *name == "verbose")) {
        (true, false) => (StatusCode::OK, "ok".to_owned()),
        (true, true) => (StatusCode::OK, format!("{lines}{probe} check passed")),
        (false, _) => (StatusCode::SERVICE_UNAVAILABLE, format!("{lines}{probe} check failed")),
    }
}
