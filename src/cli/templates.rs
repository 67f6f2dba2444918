//! kubectl's `-o jsonpath` and `-o custom-columns`, and the keys of its `--sort-by`.

use crate::object::json::{self, Value, scan};
use crate::object::quantity::Quantity;
use crate::schema::jsonpath::JsonPath;

const MAX_RANGES: usize = 32;

#[derive(Clone)]
enum Piece {
    Text(String),
    Path(JsonPath),
    Range(JsonPath, Vec<Piece>),
}

#[derive(Clone)]
pub struct Template(Vec<Piece>);

impl Template {
    pub fn parse(mut rest: &str) -> Result<Self, String> {
        let (mut pieces, mut open) = (Vec::new(), Vec::new());
        while let Some((text, after)) = rest.split_once('{') {
            pieces.push(Piece::Text(text.to_owned()));
            let end = action_end(after).ok_or("a { is not closed")?;
            let action = after[..end].trim();
            rest = &after[end + 1..];
            if let Some(path) = action.strip_prefix("range").filter(|it| it.starts_with([' ', '.', '$', '@', '['])) {
                open.push((JsonPath::parse(path)?, std::mem::take(&mut pieces)));
            } else if action == "end" {
                let (path, outer) = open.pop().ok_or("an {end} has no {range}")?;
                let body = std::mem::replace(&mut pieces, outer);
                pieces.push(Piece::Range(path, body));
            } else {
                pieces.push(Piece::Path(JsonPath::parse(action)?));
            }
            if open.len() > MAX_RANGES {
                return Err(format!("ranges are nested more than {MAX_RANGES} deep"));
            }
        }
        pieces.push(Piece::Text(rest.to_owned()));
        if open.is_empty() { Ok(Self(pieces)) } else { Err("a {range} has no {end}".into()) }
    }

    pub fn render(&self, json: &str, out: &mut String) -> Result<(), String> {
        render(&self.0, json, out)
    }
}

fn action_end(text: &str) -> Option<usize> {
    let (mut quote, mut is_escaped) = (None, false);
    text.find(|c| {
        match (quote, c) {
            _ if is_escaped => {}
            (None, '"' | '\'') => quote = Some(c),
            (Some(open), _) if c == open => quote = None,
            _ => {}
        }
        is_escaped = !is_escaped && c == '\\';
        quote.is_none() && c == '}'
    })
}

fn find<'a>(path: &'a JsonPath, json: &'a str) -> Result<Vec<&'a str>, String> {
    path.all(json).ok_or_else(|| "a path does not fit the object, as with an index past the end of a list".to_owned())
}

fn render(pieces: &[Piece], json: &str, out: &mut String) -> Result<(), String> {
    for piece in pieces {
        match piece {
            Piece::Text(text) => out.push_str(text),
            Piece::Range(path, body) => find(path, json)?.into_iter().try_for_each(|item| render(body, item, out))?,
            Piece::Path(path) => {
                let shown =
                    |found: &str| scan::string(found).map_or_else(|| json::to_string(&tree(found)), String::from);
                out.push_str(&Vec::from_iter(find(path, json)?.into_iter().map(shown)).join(" "));
            }
        }
    }
    Ok(())
}

fn tree(text: &str) -> Value {
    json::parse(text.as_bytes()).unwrap_or_default()
}

/// The braces and the first dot may be left out.
pub fn field_path(text: &str) -> Result<JsonPath, String> {
    let path = text.strip_prefix('{').and_then(|it| it.strip_suffix('}')).unwrap_or(text);
    match path.strip_prefix('.').unwrap_or(path) {
        path if path.is_empty() || path.contains(['{', '}']) => {
            Err(format!("{text:?} is not a path such as .metadata.name"))
        }
        path => JsonPath::parse(&format!(".{path}")),
    }
}

#[derive(Clone)]
pub struct Columns(pub Vec<(String, JsonPath)>);

impl Columns {
    pub fn parse(text: &str) -> Result<Self, String> {
        let column = |text: &str| {
            let (heading, path) = text.split_once(':').ok_or_else(|| format!("{text:?} is not HEADING:PATH"))?;
            Ok::<_, String>((heading.to_owned(), field_path(path)?))
        };
        text.split(',').map(column).collect::<Result<_, _>>().map(Self)
    }

    pub fn cells(&self, json: &str) -> Result<Vec<String>, String> {
        let cell = |path| match &find(path, json)?[..] {
            [] => Ok("<none>".to_owned()),
            found => Ok(Vec::from_iter(found.iter().map(|it| as_in_go(&tree(it)))).join(",")),
        };
        self.0.iter().map(|(_, path)| cell(path)).collect()
    }
}

fn as_in_go(value: &Value) -> String {
    match value {
        Value::Null => "<nil>".to_owned(),
        Value::String(text) => text.clone(),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(as_in_go)).join(" ")),
        Value::Object(members) => format!(
            "map[{}]",
            Vec::from_iter(members.iter().map(|(name, it)| format!("{name}:{}", as_in_go(it)))).join(" ")
        ),
        other => json::to_string(other),
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum SortKey {
    Missing,
    /// The bits of a double, in the order of its values. A quantity is one too.
    Number(i64),
    Text(String),
}

impl SortKey {
    pub fn of(path: &JsonPath, json: &str) -> Self {
        let number = |real: f64| {
            Self::Number(
                Some(real.to_bits().cast_signed()).map_or(0, |bits| if bits < 0 { bits ^ i64::MAX } else { bits }),
            )
        };
        match path.first(json).map_or(Value::Null, tree) {
            Value::Null => Self::Missing,
            Value::Number(it) => number(it.as_f64().unwrap_or_default()),
            Value::String(text)
                if text.starts_with(|c: char| c.is_ascii_digit() || c == '-')
                    && let Some(it) = Quantity::parse(&text) =>
            {
                number(it.as_f64())
            }
            other => Self::Text(as_in_go(&other)),
        }
    }
}
