use serde_json::json;

use super::*;
use crate::object::json::{self, Value};

fn original(name: &str) -> Map {
    let metadata = json!({"name": name, "namespace": "n", "uid": name, "generation": 3, "labels": {"a": "b"}});
    let object = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": metadata});
    object.as_object().unwrap().clone()
}

/// What becomes of a sound answer in which the value at `pointer` is replaced.
fn answered(review_version: &str, pointer: &str, value: Value) -> Result<Vec<Map>, String> {
    let api_version = format!("apiextensions.k8s.io/{review_version}");
    let review = Review::new(&api_version, vec![original("a"), original("b")], "example.com/v2");
    let mut answer = json::parse(review.request().as_bytes()).unwrap();
    let mut request = answer["request"].take();
    for object in request["objects"].as_array_mut().unwrap() {
        object["apiVersion"] = json!("example.com/v2");
        object["metadata"]["annotations"] = Value::Null;
    }
    answer["response"] =
        json!({"uid": request["uid"], "result": {"status": "Success"}, "convertedObjects": request["objects"]});
    *answer.pointer_mut(&pointer.replace('$', "/response/convertedObjects/1")).unwrap() = value;
    review.accept(answer.to_string().as_bytes())
}

#[test]
fn an_answer_that_kube_apiserver_would_refuse_is_refused() {
    for (pointer, value, expected) in [
        ("", json!([]), "not a JSON object"),
        ("/response", Value::Null, "no response"),
        ("/apiVersion", json!("apiextensions.k8s.io/v1beta1"), "has the apiVersion"),
        ("/kind", json!("AdmissionReview"), "has the kind"),
        ("/response/uid", json!("other"), "has the uid \"other\""),
        ("/response/result", Value::Null, "not \"Success\""),
        ("/response/result", json!({"status": "Failure", "message": "no such size"}), "no such size"),
        ("/response/convertedObjects", json!([{}]), "1 objects for 2"),
        ("$", json!(7), "object 1 is not a JSON object"),
        ("$/apiVersion", json!("example.com/v1"), "object 1 has the apiVersion"),
        ("$/kind", json!("Gadget"), "has the kind"),
        ("$/metadata", Value::Null, "no metadata"),
        ("$/metadata/name", json!("a"), "has the name \"a\", not \"b\""),
        ("$/metadata/namespace", json!(""), "has the namespace"),
        ("$/metadata/uid", json!("x"), "has the uid"),
        ("$/metadata/labels", json!({"a": 1}), "not a map of strings"),
        ("$/metadata/labels", json!({"a": "no spaces"}), "invalid metadata.labels"),
        ("$/metadata/annotations", json!({"a b": ""}), "invalid metadata.annotations"),
    ] {
        let error = answered("v1", pointer, value).unwrap_err();
        assert!(error.contains(expected), "{pointer}: {error}");
    }
    assert!(answered("v1beta1", "/response/uid", json!("other")).is_ok());
}

#[test]
fn of_the_metadata_only_labels_and_annotations_change() {
    for (name, value, expected) in [
        ("generation", json!(9), json!(3)),
        ("labels", json!({"c": "d"}), json!({"c": "d"})),
        ("labels", Value::Null, Value::Null),
        ("annotations", json!({"c": "any text"}), json!({"c": "any text"})),
    ] {
        let converted = answered("v1", &format!("$/metadata/{name}"), value).unwrap();
        assert_eq!(converted[1]["metadata"][name], expected);
        assert_eq!(converted[0]["metadata"], original("a")["metadata"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_webhook_is_given_up_on() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}/convert", silent.local_addr().unwrap());
    let caller = Caller {
        resource: GroupResource::parse("widgets.example.com"),
        review_api_version: "apiextensions.k8s.io/v1".into(),
        client: Client::new(url.clone(), Vec::new()),
    };
    let error = caller.convert(vec![original("a")], "example.com/v2").await.unwrap_err();
    assert!(error.message.contains(&url) && error.message.contains("within 30s"), "{}", error.message);
}
