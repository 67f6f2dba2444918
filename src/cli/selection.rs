//! The arguments that say which objects a command is about.

use clap::builder::NonEmptyStringValueParser;

use super::Error;
use super::names::{Names, Type};
use crate::api::{Format, ListRequest, View};

pub const DEFAULT_NAMESPACE: &str = "default";

#[derive(Default, clap::Args)]
pub struct SelectionArgs {
    /// TYPE[,TYPE...] [NAME...], or TYPE/NAME...
    #[arg(value_name = "TYPE [NAME]", value_parser = NonEmptyStringValueParser::new())]
    pub words: Vec<String>,
    /// The namespace [default: default]
    #[arg(short, long, value_parser = NonEmptyStringValueParser::new())]
    pub namespace: Option<String>,
    /// Every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    /// Only objects with these labels, such as app=web,tier!=cache
    #[arg(short = 'l', long)]
    pub selector: Option<String>,
    /// Only objects with these fields, such as metadata.name=web
    #[arg(long, value_name = "SELECTOR")]
    pub field_selector: Option<String>,
}

/// One object, or else the selected ones of a type.
#[derive(PartialEq)]
pub struct Target {
    pub of: Type,
    pub name: Option<String>,
}

/// A type as it was written, and perhaps a name.
pub type Wanted<'a> = (&'a str, Option<&'a str>);

impl SelectionArgs {
    /// Needs no server, so that wrong usage is told first.
    pub fn wanted(&self) -> Result<Vec<Wanted<'_>>, Error> {
        let Some((first, names)) = self.words.split_first() else {
            return Err(Error::usage("name a resource type; `stowage resources` lists them"));
        };
        let wanted: Vec<Wanted> = if self.words.iter().any(|word| word.contains('/')) {
            let pairs = self.words.iter().map(|word| match word.split_once('/') {
                Some((of, name)) if !of.is_empty() && !name.is_empty() && !name.contains('/') => Ok((of, Some(name))),
                _ => Err(Error::usage(format_args!("{word:?} is not TYPE/NAME; give TYPE NAME... or TYPE/NAME..."))),
            });
            pairs.collect::<Result<_, _>>()?
        } else {
            let names = || names.iter().map(|name| Some(&**name)).chain(names.is_empty().then_some(None));
            first.split(',').flat_map(|of| names().map(move |name| (of, name))).collect()
        };
        if wanted.iter().any(|(_, name)| name.is_some()) && (self.selector.is_some() || self.field_selector.is_some()) {
            return Err(Error::usage("give names or a selector, not both"));
        }
        Ok(wanted)
    }

    pub fn targets(&self, wanted: &[Wanted], names: &Names) -> Result<Vec<Target>, Error> {
        let mut targets = Vec::new();
        for (given, name) in wanted {
            for of in names.resolve(given)? {
                if name.is_some() && of.namespaced && self.all_namespaces {
                    return Err(Error::usage("a name needs one namespace: give -n in place of -A"));
                }
                let target = Target { of, name: name.map(str::to_owned) };
                if !targets.contains(&target) {
                    targets.push(target);
                }
            }
        }
        Ok(targets)
    }

    /// Empty for all, or for a type that has none.
    pub fn namespace_of(&self, of: &Type) -> String {
        of.scoped(if self.all_namespaces { "" } else { self.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE) })
    }

    pub fn list_request(&self, of: &Type, view: View) -> ListRequest {
        ListRequest {
            resource: of.resource.clone(),
            version: of.version.clone(),
            namespace: self.namespace_of(of),
            label_selector: self.selector.clone().unwrap_or_default(),
            field_selector: self.field_selector.clone().unwrap_or_default(),
            view: view.into(),
            format: Format::Json.into(),
            skip_unreadable: true,
            ..Default::default()
        }
    }

    pub fn nothing_found(&self, targets: &[Target]) -> String {
        match targets.iter().map(|target| self.namespace_of(&target.of)).find(|namespace| !namespace.is_empty()) {
            Some(namespace) => format!("No resources found in {namespace} namespace."),
            None => "No resources found".to_owned(),
        }
    }
}

/// `--dry-run` takes kubectl's values. The server does the run for either.
#[derive(clap::Args)]
pub struct DryRunArgs {
    /// Have the server check everything, and store nothing
    #[arg(long, value_name = "HOW", num_args = 0..=1, require_equals = true, default_missing_value = "server")]
    #[arg(value_parser = ["server", "client", "none"])]
    dry_run: Option<String>,
}

impl DryRunArgs {
    pub fn is_on(&self) -> bool {
        self.dry_run.as_ref().is_some_and(|how| how != "none")
    }

    pub fn suffix(&self) -> &'static str {
        if self.is_on() { " (server dry run)" } else { "" }
    }
}
