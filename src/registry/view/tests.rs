use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::cell::ColumnType;
use super::{Column, Heading, RowObject, View, cell};

use crate::object::json::to_string;
use crate::object::{Object, ResourceVersion};

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

#[test]
fn a_cell_shows_a_value_by_its_columns_type() {
    for (kind, found, expected) in [
        (ColumnType::String, r#""a\u003c""#, r#""a\u003c""#),
        (ColumnType::String, "null", r#""\u003cno value\u003e""#),
        (ColumnType::String, "12345678", r#""12345678""#),
        (ColumnType::String, "123456.5", r#""123456.5""#),
        (ColumnType::String, "1234567.5", r#""1.2345675e+06""#),
        (ColumnType::String, "0.00001", r#""1e-05""#),
        (ColumnType::String, r#"{ "b": 1, "a": [ true ] }"#, r#""{\"a\":[true],\"b\":1}""#),
        (ColumnType::Integer, "-2.9", "-2"),
        (ColumnType::Integer, "9007199254740993", "9007199254740993"),
        (ColumnType::Integer, r#""1""#, "null"),
        (ColumnType::Number, "3", "3"),
        (ColumnType::Number, "null", "null"),
        (ColumnType::Boolean, "false", "false"),
        (ColumnType::Boolean, "0", "null"),
        (ColumnType::Date, "1", "null"),
        (ColumnType::Date, r#""""#, r#""\u003cunknown\u003e""#),
        (ColumnType::Date, r#""2020-01-01""#, r#""\u003cinvalid\u003e""#),
        (ColumnType::Date, r#""1000-01-01T00:00:00Z""#, r#""292y""#),
    ] {
        assert_eq!(to_string(&cell::of(kind, found, NOW).unwrap_or_default()), expected, "{kind:?} {found}");
    }
}

#[test]
fn an_age_has_two_or_three_figures() {
    let (hour, day) = (3600, 86_400);
    for (seconds, expected) in [
        (-2, "<invalid>"),
        (-1, "0s"),
        (119, "119s"),
        (120, "2m"),
        (599, "9m59s"),
        (3 * hour - 1, "179m"),
        (3 * hour + 59, "3h"),
        (8 * hour - 1, "7h59m"),
        (2 * day - 1, "47h"),
        (8 * day - 1, "7d23h"),
        (730 * day - 1, "729d"),
        (731 * day, "2y1d"),
        (2921 * day, "8y"),
    ] {
        let then = format!("\"{}\"", NOW - SignedDuration::from_secs(seconds));
        assert_eq!(cell::of(ColumnType::Date, &then, NOW).unwrap(), expected, "{seconds}");
    }
}

#[test]
fn views_read_text_that_is_neither_sorted_nor_compact() {
    let columns = [Column::name(0), Column::plain("Size", "integer", "", ".spec.size")];
    for (content, metadata, cells) in [
        (
            r#" { "spec" : { "metadata": 1, "size" : 3 }, "metadata" : { "x": [], "name" : "a" } } "#,
            json!({"name": "a", "resourceVersion": "7", "x": []}),
            json!(["a", 3]),
        ),
        ("{}", json!({"resourceVersion": "7"}), json!(["", null])),
    ] {
        let object = Object::new(content, ResourceVersion::parse("7").unwrap());
        let show = |view: View| serde_json::from_str::<Value>(&view.show(&object, &columns, NOW)).unwrap();
        let partial = json!({"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": metadata});
        assert_eq!(show(View::Metadata), partial);
        for (row_object, expected) in
            [(RowObject::Metadata, partial), (RowObject::Whole, show(View::Whole)), (RowObject::Nothing, Value::Null)]
        {
            let table = show(View::Table(row_object, Heading::Included));
            assert_eq!(table["rows"], json!([{"cells": cells, "object": expected}]), "{content}");
        }
    }
}
