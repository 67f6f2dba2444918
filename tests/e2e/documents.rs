//! The encodings in which a caller may send and get an object.

use api::document::Body;
use prost_types::value::Kind as Inline;

use crate::support::*;

const TWO_TO_THE_53: i64 = 1 << 53;

#[tokio::test]
async fn an_inline_value_is_answered_in_kind_and_its_integers_stay_integers() {
    let server = Backend::Embedded.serve();
    let widgets = server.objects(WIDGETS);
    let spec = json!({"count": 3, "largest": TWO_TO_THE_53 - 1, "ratio": 0.5, "list": [true, null, "é"]});
    let answer = widgets.create_document(Body::Value(inline(&WIDGETS.object("w", spec.clone())))).await.unwrap();
    let stored = widgets.get("w").await.unwrap();
    assert_eq!(stored["spec"], spec);
    assert_eq!(answer, Body::Value(inline(&stored)));
}

#[tokio::test]
async fn an_inline_integer_is_never_rounded() {
    let server = Backend::Embedded.serve();
    let widgets = server.objects(WIDGETS);
    for number in [TWO_TO_THE_53, -TWO_TO_THE_53, i64::MAX] {
        let object = WIDGETS.object("w", json!({"big": number}));
        widgets.create_document(Body::Value(inline(&object))).await.refused("BadRequest").mentions("use JSON text");
    }

    let created = widgets.add("w", json!({"big": TWO_TO_THE_53 + 1})).await;
    assert_eq!(created["spec"]["big"], TWO_TO_THE_53 + 1);
    let request = api::GetRequest { format: api::Format::Value.into(), ..widgets.get_request("w") };
    widgets.raw().get(request).await.refused("BadRequest").mentions("use JSON text");
}

#[tokio::test]
async fn an_inline_value_that_is_too_deep_is_the_callers_error() {
    let server = Backend::Embedded.serve();
    let widgets = server.objects(WIDGETS);
    let deep = WIDGETS.object("w", (0..40).fold(json!(1), |inner, _| json!({"inner": inner})));
    widgets.create_document(Body::Value(inline(&deep))).await.refused("BadRequest");
    assert_eq!(widgets.create(&deep).await.unwrap()["spec"], deep["spec"], "JSON text has room for it");
}

#[tokio::test]
async fn yaml_is_read_as_kubectl_reads_it_and_survives_a_round_trip() {
    let server = Backend::Embedded.serve();
    let widgets = server.objects(WIDGETS);
    let text = "
apiVersion: example.com/v1
kind: Widget
metadata: {name: w}
spec:
  enabled: yes
  mode: 0644
  big: 9007199254740993
  texts: ['no', '0644', '1e3', '', \"two\\nlines\"]
";
    let answer = widgets.create_document(Body::Yaml(text.into())).await.unwrap();
    let stored = widgets.get("w").await.unwrap();
    let texts = ["no", "0644", "1e3", "", "two\nlines"];
    assert_eq!(stored["spec"], json!({"enabled": true, "mode": 420, "big": TWO_TO_THE_53 + 1, "texts": texts}));

    assert!(matches!(answer, Body::Yaml(_)), "{answer:?}");
    let change = api::guaranteed_update_request::Change::Replace(api::Document { body: Some(answer) });
    let replaced = widgets.update_with("w", change, |request| request.set_format(api::Format::Json)).await.unwrap();
    assert_eq!(replaced, stored);
}

#[tokio::test]
async fn malformed_yaml_is_refused_with_its_line() {
    let server = Backend::Embedded.serve();
    let text = "apiVersion: example.com/v1\nkind: Widget\nmetadata: {name: w]\n";
    server.objects(WIDGETS).create_document(Body::Yaml(text.into())).await.refused("BadRequest").mentions("line 3");
}

fn inline(value: &Value) -> prost_types::Value {
    let kind = match value {
        Value::Null => Inline::NullValue(0),
        Value::Bool(value) => Inline::BoolValue(*value),
        Value::Number(value) => Inline::NumberValue(value.as_f64().unwrap()),
        Value::String(value) => Inline::StringValue(value.clone()),
        Value::Array(items) => Inline::ListValue(prost_types::ListValue { values: items.iter().map(inline).collect() }),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(name, value)| (name.clone(), inline(value))).collect();
            Inline::StructValue(prost_types::Struct { fields })
        }
    };
    prost_types::Value { kind: Some(kind) }
}
