//! What a table says of a Pod's containers.

use std::collections::HashSet;

use jiff::Timestamp;

use super::cell::{ago, items, text};
use crate::object::json::Value;

pub struct Summary<'a> {
    pub status: String,
    ready: usize,
    total: usize,
    /// The statuses of the containers whose restarts count.
    counted: Vec<&'a Value>,
}

impl<'a> Summary<'a> {
    pub fn of(pod: &'a Value) -> Self {
        let (spec, status) = (&pod["spec"], &pod["status"]);
        let holds = |name: &str| items(&status["conditions"]).any(|it| it["type"] == name && it["status"] == "True");
        let sidecars: HashSet<_> = items(&spec["initContainers"])
            .filter(|it| it["restartPolicy"] == "Always")
            .map(|it| text(&it["name"]))
            .collect();
        let is_sidecar = |container: &Value| sidecars.contains(text(&container["name"]));
        let is_gated = |it: &Value| it["type"] == "PodScheduled" && it["reason"] == "SchedulingGated";
        let mut summary = Self {
            status: match items(&status["conditions"]).any(is_gated) {
                true => "SchedulingGated".to_owned(),
                false => status["reason"].as_str().unwrap_or(text(&status["phase"])).to_owned(),
            },
            ready: 0,
            total: items(&spec["containers"]).count() + sidecars.len(),
            counted: Vec::new(),
        };
        let mut is_initializing = false;
        for (index, container) in items(&status["initContainerStatuses"]).enumerate() {
            summary.counted.push(container);
            let state = &container["state"];
            if state["terminated"]["exitCode"] == 0 {
                continue;
            }
            if is_sidecar(container) && container["started"] == true {
                summary.ready += usize::from(container["ready"] == true);
                continue;
            }
            let waiting = state["waiting"]["reason"].as_str().filter(|reason| *reason != "PodInitializing");
            let why = ending(state).or(waiting.map(str::to_owned));
            let why = why.unwrap_or_else(|| format!("{index}/{}", items(&spec["initContainers"]).count()));
            (summary.status, is_initializing) = (format!("Init:{why}"), true);
            break;
        }
        if !is_initializing || holds("Initialized") {
            summary.counted.retain(|container| is_sidecar(container));
            summary.add_containers(&status["containerStatuses"], holds("Ready"));
        }
        if !pod["metadata"]["deletionTimestamp"].is_null() {
            if status["reason"] == "NodeLost" {
                summary.status = "Unknown".to_owned();
            } else if !matches!(text(&status["phase"]), "Succeeded" | "Failed") {
                summary.status = "Terminating".to_owned();
            }
        }
        summary
    }

    /// The first container that is not running has the last word.
    fn add_containers(&mut self, statuses: &'a Value, is_pod_ready: bool) {
        let mut has_running = false;
        for container in items(statuses).rev() {
            self.counted.push(container);
            let state = &container["state"];
            if let Some(why) = state["waiting"]["reason"].as_str() {
                why.clone_into(&mut self.status);
            } else if let Some(why) = ending(state) {
                self.status = why;
            } else if container["ready"] == true && state["running"].is_object() {
                (has_running, self.ready) = (true, self.ready + 1);
            }
        }
        if self.status == "Completed" && has_running {
            self.status = if is_pod_ready { "Running" } else { "NotReady" }.to_owned();
        }
    }

    pub fn ready(&self) -> String {
        format!("{}/{}", self.ready, self.total)
    }

    pub fn restarts(&self, now: Timestamp) -> String {
        let count = self.counted.iter().filter_map(|it| it["restartCount"].as_i64()).fold(0, i64::saturating_add);
        let ends = self.counted.iter().map(|it| &it["lastState"]["terminated"]["finishedAt"]);
        match ends.filter(|end| count != 0 && end.is_string()).max_by_key(|end| text(end)) {
            Some(last) => format!("{count} ({} ago)", ago(last, now)),
            None => count.to_string(),
        }
    }
}

fn ending(state: &Value) -> Option<String> {
    let ended = state.get("terminated")?;
    let by_signal = || ended["signal"].as_i64().map(|signal| format!("Signal:{signal}"));
    let by_code = || format!("ExitCode:{}", ended["exitCode"].as_i64().unwrap_or_default());
    Some(ended["reason"].as_str().map(str::to_owned).or_else(by_signal).unwrap_or_else(by_code))
}
