//! Prints what is no API object: rows of a table, or one document.

use super::printer::Form;
use super::table::Table;
use super::{Error, output, print};
use crate::object::json::Value;
use crate::object::yaml;

#[derive(clap::Args)]
pub struct ListingArgs {
    /// The form of the output [default: a table]
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    pub output: Option<Form>,
    /// Leave out the table's heading
    #[arg(long)]
    no_headers: bool,
}

/// One row, in every form.
pub struct Entry {
    pub name: String,
    pub cells: Vec<String>,
    pub value: Value,
}

impl ListingArgs {
    pub fn is_table(&self) -> bool {
        matches!(self.output, Some(Form::Wide) | None)
    }

    pub fn show(&self, heading: &[&str], entries: impl Iterator<Item = Entry>) -> Result<(), Error> {
        print(&match self.output {
            Some(Form::Json) => format!("{:#}\n", entries.map(|entry| entry.value).collect::<Value>()),
            Some(Form::Yaml) => yaml::to_string(&entries.map(|entry| entry.value).collect()),
            Some(Form::Name) => entries.map(|entry| format!("{}\n", output::inline(&entry.name))).collect(),
            Some(Form::Wide) | None => {
                let mut table = Table::default();
                if !self.no_headers {
                    table.push(heading);
                }
                entries.for_each(|entry| table.push(entry.cells.iter().take(heading.len())));
                table.take()
            }
        })
    }
}

/// For a command that tells in sentences what it has done.
#[derive(clap::Args)]
pub struct ReportArgs {
    /// Print one document in place of the text
    #[arg(short, long, value_name = "FORMAT", value_parser = ["json"])]
    output: Option<String>,
}

impl ReportArgs {
    pub fn is_json(&self) -> bool {
        self.output.is_some()
    }

    pub fn say(&self, text: impl std::fmt::Display) -> Result<(), Error> {
        if self.is_json() { Ok(()) } else { print(&format!("{text}\n")) }
    }

    pub fn finish(&self, document: &Value) -> Result<(), Error> {
        if self.is_json() { print(&format!("{document:#}\n")) } else { Ok(()) }
    }
}
