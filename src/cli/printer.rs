//! Objects as kubectl prints them, one by one, so that a list of any size takes little memory.

use std::fmt::Write;

use super::items::Item;
use super::names::Type;
use super::table::Table;
use super::templates::{Columns, Template};
use super::{Error, json_text, output};
use crate::api::View;
use crate::object::json::{self, Value, scan};
use crate::object::yaml;

/// This many rows are aligned together.
const BATCH_ROWS: usize = 10_000;
const BATCH_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
pub struct PrintArgs {
    /// json, yaml, name, wide, jsonpath=TEMPLATE or custom-columns=HEADING:PATH,... [default: a table]
    #[arg(short, long, value_name = "FORMAT", value_parser = Output::parse)]
    output: Option<Output>,
    /// Leave out a table's heading
    #[arg(long)]
    no_headers: bool,
    /// Add a column with all labels
    #[arg(long)]
    show_labels: bool,
    /// Keep metadata.managedFields in JSON and YAML
    #[arg(long)]
    show_managed_fields: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Form {
    Json,
    Yaml,
    /// Only names
    Name,
    /// A table with every column
    Wide,
}

#[derive(Clone)]
enum Output {
    Plain(Form),
    JsonPath(Template),
    Columns(Columns),
}

impl Output {
    fn parse(text: &str) -> Result<Self, String> {
        match text.split_once('=') {
            Some(("jsonpath", template)) => Template::parse(template).map(Self::JsonPath),
            Some(("custom-columns", columns)) => Columns::parse(columns).map(Self::Columns),
            _ => <Form as clap::ValueEnum>::from_str(text, true).map(Self::Plain).map_err(|_| {
                "expected json, yaml, name, wide, jsonpath=TEMPLATE or custom-columns=HEADING:PATH,...".to_owned()
            }),
        }
    }
}

impl PrintArgs {
    pub fn view(&self) -> View {
        match self.output {
            Some(Output::Plain(Form::Name)) => View::Metadata,
            Some(Output::Plain(Form::Wide)) | None => View::Table,
            Some(_) => View::Unspecified,
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Layout {
    /// JSON and YAML put the objects in one List.
    pub is_list: bool,
    pub shows_namespace: bool,
    pub shows_type: bool,
}

pub struct Printer<'a> {
    args: &'a PrintArgs,
    layout: Layout,
    pub printed: u64,
    text: String,
    table: Table,
    /// Whose table has begun.
    table_of: Option<Type>,
    columns: Vec<Value>,
    /// Of a List that a template is to see whole.
    items: String,
}

impl<'a> Printer<'a> {
    pub fn new(args: &'a PrintArgs, layout: Layout) -> Self {
        let (text, table, columns) = Default::default();
        Self { args, layout, printed: 0, text, table, table_of: None, columns, items: String::new() }
    }

    /// The columns of the rows that follow. None changes nothing.
    pub fn set_columns(&mut self, columns: Vec<Value>) {
        if !columns.is_empty() && columns != self.columns {
            (self.columns, self.table_of) = (columns, None);
        }
    }

    pub fn print(&mut self, of: &Type, event: Option<&str>, item: &Item) -> Result<(), Error> {
        match &self.args.output {
            Some(Output::Plain(Form::Json)) => self.json(&self.document(event, item)),
            Some(Output::Plain(Form::Yaml)) => self.yaml(&self.document(event, item))?,
            Some(Output::Plain(Form::Name)) => {
                self.text.extend(event.into_iter().flat_map(|event| [event, " "]));
                let _ = writeln!(self.text, "{}", output::inline(&of.label(&item.metadata("name"))));
            }
            Some(Output::Plain(Form::Wide)) | None => self.row(of, event, item),
            Some(Output::JsonPath(_)) if self.layout.is_list => {
                self.items.extend([if self.printed == 0 { "" } else { "," }, &item.text])
            }
            Some(Output::JsonPath(template)) => {
                template.render(&with_event(event, item.text.clone()), &mut self.text).map_err(Error::new)?
            }
            Some(Output::Columns(columns)) => {
                self.head(columns);
                self.table.push(columns.cells(&item.text).map_err(Error::new)?);
            }
        }
        self.printed += 1;
        if self.text.len() >= BATCH_BYTES || self.table.waiting_rows() >= BATCH_ROWS { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        let text = std::mem::take(&mut self.text) + &self.table.take();
        if let Some(Output::JsonPath(_)) = self.args.output {
            output::stream_verbatim(&text)
        } else {
            output::stream(&text)
        }
    }

    pub fn finish(mut self) -> Result<(), Error> {
        match self.args.output.as_ref().filter(|_| self.layout.is_list) {
            Some(Output::Columns(columns)) => self.head(columns),
            Some(Output::JsonPath(template)) => {
                let list = format!(
                    r#"{{"apiVersion":"v1","items":[{}],"kind":"List","metadata":{{"resourceVersion":""}}}}"#,
                    self.items
                );
                template.render(&list, &mut self.text).map_err(Error::new)?;
            }
            Some(Output::Plain(Form::Json)) => {
                self.text += if self.printed == 0 { JSON_LIST_START } else { "\n    " };
                self.text +=
                    "],\n    \"kind\": \"List\",\n    \"metadata\": {\n        \"resourceVersion\": \"\"\n    }\n}\n";
            }
            Some(Output::Plain(Form::Yaml)) => {
                self.text += if self.printed == 0 { "apiVersion: v1\nitems: []\n" } else { "" };
                self.text += "kind: List\nmetadata:\n  resourceVersion: \"\"\n";
            }
            _ => {}
        }
        self.flush()
    }

    fn document(&self, event: Option<&str>, item: &Item) -> String {
        let hidden: &[&str] = if self.args.show_managed_fields { &[] } else { &["managedFields"] };
        with_event(event, json_text::without_metadata(&item.text, hidden))
    }

    fn head(&mut self, Columns(columns): &Columns) {
        if self.printed == 0 && !self.args.no_headers {
            self.table.push(columns.iter().map(|(heading, _)| heading));
        }
    }

    fn json(&mut self, document: &str) {
        if self.layout.is_list {
            let before = if self.printed == 0 { JSON_LIST_START } else { "," };
            self.text.extend([before, "\n        ", &json_text::indented(document, 2)]);
        } else {
            self.text.extend([&json_text::indented(document, 0), "\n"]);
        }
    }

    fn yaml(&mut self, document: &str) -> Result<(), Error> {
        let value = json::parse(document.as_bytes()).map_err(Error::new)?;
        self.text += match (self.layout.is_list, self.printed) {
            (true, 0) => "apiVersion: v1\nitems:\n",
            (false, 1..) => "---\n",
            _ => "",
        };
        self.text += &yaml::to_string(&if self.layout.is_list { Value::Array(vec![value]) } else { value });
        Ok(())
    }

    fn row(&mut self, of: &Type, event: Option<&str>, item: &Item) {
        let shows_namespace = self.layout.shows_namespace && of.namespaced;
        let is_wide = matches!(self.args.output, Some(Output::Plain(Form::Wide)));
        let columns = self.columns.iter().enumerate();
        let shown = columns.filter(|(_, column)| is_wide || column["priority"].as_i64().unwrap_or(0) == 0);
        if self.table_of.as_ref() != Some(of) {
            self.text += &std::mem::take(&mut self.table).take();
            self.table_of = Some(of.clone());
            if !self.args.no_headers {
                self.text += if self.printed > 0 { "\n" } else { "" };
                // As wide as the longest event, so that later rows stay in line.
                let before = event.map(|_| "EVENT   ").into_iter().chain(shows_namespace.then_some("NAMESPACE"));
                let own = shown.clone().map(|(_, column)| column["name"].as_str().unwrap_or_default());
                let heading = before.chain(own).chain(self.args.show_labels.then_some("LABELS"));
                self.table.push(heading.map(str::to_uppercase));
            }
        }
        let own = shown.map(|(index, _)| match item.cells.get(index) {
            Some(Value::String(name)) if index == 0 && self.layout.shows_type => of.label(name),
            Some(Value::String(text)) => text.clone(),
            Some(Value::Null) | None => String::new(),
            Some(other) => json::to_string(other),
        });
        let before = event.map(|event| format!("{event:8}")).into_iter();
        let before = before.chain(shows_namespace.then(|| item.metadata("namespace")));
        self.table.push(before.chain(own).chain(self.args.show_labels.then(|| labels(item))));
    }
}

fn with_event(event: Option<&str>, object: String) -> String {
    match event {
        Some(event) => format!(r#"{{"type":"{event}","object":{object}}}"#),
        None => object,
    }
}

const JSON_LIST_START: &str = "{\n    \"apiVersion\": \"v1\",\n    \"items\": [";

fn labels(item: &Item) -> String {
    let text = scan::at(&item.text, &["metadata", "labels"]).unwrap_or_default();
    let pair = |label: scan::Member| format!("{}={}", label.name, scan::string(&text[label.value]).unwrap_or_default());
    let mut pairs: Vec<String> = scan::members(text, 0).map(pair).collect();
    pairs.sort();
    if pairs.is_empty() { "<none>".to_owned() } else { pairs.join(",") }
}
