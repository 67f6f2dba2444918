//! The commands that call a server, run as a user runs them.

mod apply;
mod delete;
mod get;
mod process;
mod watch;

use std::io::Write;
use std::process::{Command, Stdio};

use crate::support::*;

/// `words` are split at spaces.
fn command(address: &str, words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_stowage"));
    command.args(words.split(' ')).env("STOWAGE_SERVER", address);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn run(server: &Server, words: &str) -> Finished {
    Finished::run(&mut command(server.address(), words))
}

fn feed(server: &Server, words: &str, input: impl AsRef<[u8]>) -> Finished {
    let mut child = command(server.address(), words).stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_ref()).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Finished { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

fn apply(server: &Server, text: &str) -> String {
    feed(server, "apply -f -", text).success()
}

fn get_json(server: &Server, words: &str) -> Value {
    serde_json::from_str(&run(server, &format!("get {words} -o json")).success()).unwrap()
}

/// A YAML document. `metadata` is more members of a flow mapping.
fn note(name: &str, metadata: &str, text: &str) -> String {
    format!(
        "---\napiVersion: example.com/v1\nkind: Note\nmetadata: {{name: {name}, {metadata}}}\nspec:\n  text: {text}\n"
    )
}

const NOTES: &str = "\
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: notes.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: notes, kind: Note, shortNames: [nt], categories: [desk]}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Text, type: string, jsonPath: .spec.text}
        - {name: Generation, type: integer, jsonPath: .metadata.generation}
        - {name: Type, type: string, jsonPath: .kind, priority: 1}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, properties: {text: {type: string, maxLength: 5000}}}
";

fn serve() -> Server {
    Setup::default().test_kinds().config(NOTES).start()
}
