//! Reads the declarations of the types that derive `Encode` or `Decode`.
//!
//! It reads tokens instead of a syntax tree, because some declarations are the input of a macro.

use std::collections::BTreeMap;
use std::fmt;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A type as it is encoded: without paths, aliases and pointers. The name of a tuple is empty.
#[derive(Clone)]
pub struct Type {
    pub name: String,
    pub arguments: Vec<Type>,
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let arguments = self.arguments.iter().map(Self::to_string).collect::<Vec<_>>().join(", ");
        match self.name.as_str() {
            "" => write!(f, "({arguments})"),
            name if arguments.is_empty() => f.write_str(name),
            name => write!(f, "{name}<{arguments}>"),
        }
    }
}

/// A struct, an enum, a variant or a field.
pub struct Item {
    /// `Type`, `Type::Variant`, `Type.field` or `Type::Variant.field`.
    pub path: String,
    /// The options of `#[cbor(..)]`, and `n`.
    pub options: BTreeMap<String, String>,
    pub kind: ItemKind,
    /// The variants or the fields, in the order of their numbers.
    pub children: Vec<Item>,
}

pub enum ItemKind {
    Struct,
    Enum,
    Variant,
    Field(Type),
}

impl Item {
    pub fn get_number(&self, option: &str) -> Option<u64> {
        let text = self.options.get(option)?.replace('_', "");
        Some(text.parse().unwrap_or_else(|_| panic!("{}: `{option}` is not a number", self.path)))
    }

    pub fn is_shared(&self) -> bool {
        self.options.values().any(|value| value.contains("format::shared"))
    }

    /// Returns the line of this item in a golden file.
    pub fn format_line(&self) -> String {
        let number = self.get_number("n").unwrap_or_default();
        let mut line = match &self.kind {
            ItemKind::Struct => format!("{} = struct", self.path),
            ItemKind::Enum => format!("{} = enum", self.path),
            ItemKind::Variant => format!("{} = {number}", self.path),
            ItemKind::Field(field_type) => format!("{} = {number}: {field_type}", self.path),
        };
        line.extend(self.options.contains_key("transparent").then_some(", transparent"));
        line.extend(self.is_shared().then_some(", shared"));
        line.extend(self.get_number("tag").map(|tag| format!(", tag {tag}")));
        line
    }

    /// Lists this item and its descendants, each with its parent.
    pub fn list_items<'a>(&'a self, parent: Option<&'a Self>) -> Vec<(&'a Self, Option<&'a Self>)> {
        let descendants = self.children.iter().flat_map(|child| child.list_items(Some(self)));
        [(self, parent)].into_iter().chain(descendants).collect()
    }
}

#[derive(Default)]
pub struct Schema {
    pub types: BTreeMap<String, Item>,
    /// The types that must occur in the samples.
    pub required_types: Vec<String>,
    aliases: BTreeMap<String, Vec<TokenTree>>,
}

impl Schema {
    /// Each of `sources` is the text of a file, and whether its types must occur in the samples.
    pub fn from_sources(sources: &[(String, bool)]) -> Self {
        let (mut schema, mut declarations) = (Self::default(), Vec::new());
        for (text, is_required) in sources {
            schema.scan_tokens(&tokenize_text(text), true, &mut |tokens| {
                declarations.push((tokens.to_vec(), *is_required));
            });
        }
        for (tokens, is_required) in declarations {
            let item = schema.parse_declaration(&tokens);
            schema.required_types.extend(is_required.then(|| item.path.clone()));
            if let Some(duplicate) = schema.types.insert(item.path.clone(), item) {
                panic!("two encoded types are named {}: rename one", duplicate.path);
            }
        }
        schema.required_types.sort();
        schema
    }

    /// Records the top-level aliases, and passes each encoded type outside of `#[cfg(test)]` to `on_declaration`.
    fn scan_tokens(
        &mut self,
        tokens: &[TokenTree],
        is_top_level: bool,
        on_declaration: &mut dyn FnMut(&[TokenTree]),
    ) {
        let ends_item = |token: &TokenTree| {
            is_punctuation(token, ';') || read_group(token, Delimiter::Brace).is_some()
        };
        for item in tokens.split_inclusive(ends_item) {
            let (attributes, body) = split_attributes(item);
            let has_attribute = |name: &str, argument: &str| {
                attributes.iter().any(|(attribute, arguments)| {
                    attribute == name && arguments.iter().any(|token| token.to_string() == argument)
                })
            };
            if has_attribute("cfg", "test") {
                continue;
            } else if has_attribute("derive", "Encode") || has_attribute("derive", "Decode") {
                on_declaration(item);
            } else if let [keyword, name, equals, target @ .., _] = body
                && is_top_level
                && is_punctuation(equals, '=')
                && keyword.to_string() == "type"
            {
                self.aliases.entry(name.to_string()).or_insert(target.to_vec());
            } else if let Some(block) = body.last().and_then(|t| read_group(t, Delimiter::Brace)) {
                self.scan_tokens(&block, false, on_declaration);
            }
        }
    }

    fn parse_declaration(&self, tokens: &[TokenTree]) -> Item {
        let (_, body) = split_attributes(tokens);
        let kind = if body[0].to_string() == "enum" { ItemKind::Enum } else { ItemKind::Struct };
        self.parse_item(body[1].to_string(), kind, tokens)
    }

    fn parse_item(&self, path: String, kind: ItemKind, tokens: &[TokenTree]) -> Item {
        let (attributes, body) = split_attributes(tokens);
        let mut options = BTreeMap::new();
        for (name, arguments) in attributes {
            if name == "n" {
                options.insert(name, arguments[0].to_string());
            } else if name == "cbor" {
                options.extend(split_list(&arguments).map(|option| {
                    let value = option[1..].last().map(TokenTree::to_string).unwrap_or_default();
                    (option[0].to_string(), value.trim_matches(['(', ')']).into())
                }));
            }
        }
        let child_tokens = body.iter().find_map(|token| match (token, &kind) {
            (_, ItemKind::Field(_)) => None,
            (TokenTree::Group(group), _) => Some(Vec::from_iter(group.stream())),
            _ => None,
        });
        let mut children = Vec::new();
        for (position, tokens) in split_list(&child_tokens.unwrap_or_default()).enumerate() {
            let (child_path, child_kind) = match (&kind, split_attributes(tokens).1) {
                (ItemKind::Enum, body) => (format!("{path}::{}", body[0]), ItemKind::Variant),
                (_, [name, colon, rest @ ..])
                    if is_punctuation(colon, ':') && !is_punctuation(&rest[0], ':') =>
                {
                    (format!("{path}.{name}"), ItemKind::Field(self.parse_type(rest)))
                }
                (_, body) => (format!("{path}.{position}"), ItemKind::Field(self.parse_type(body))),
            };
            children.push(self.parse_item(child_path, child_kind, tokens));
        }
        children.retain(|child| !child.options.contains_key("skip"));
        children.sort_by_key(|child| child.get_number("n"));
        Item { path, options, kind, children }
    }

    pub fn parse_type(&self, tokens: &[TokenTree]) -> Type {
        let parse_list = |tokens: &[TokenTree]| -> Vec<Type> {
            split_list(tokens).map(|tokens| self.parse_type(tokens)).collect()
        };
        let create_type = |name: &str, arguments| Type { name: name.into(), arguments };
        if let Some(elements) = read_group(&tokens[0], Delimiter::Parenthesis) {
            return create_type("", parse_list(&elements));
        } else if let Some(element) = read_group(&tokens[0], Delimiter::Bracket) {
            return create_type("List", parse_list(&element));
        }
        let (name, mut arguments) = match tokens.iter().position(|t| is_punctuation(t, '<')) {
            Some(index) => (&tokens[index - 1], parse_list(&tokens[index + 1..tokens.len() - 1])),
            None => (&tokens[tokens.len() - 1], Vec::new()),
        };
        match name.to_string().as_str() {
            "Arc" | "Box" | "Reverse" => arguments.remove(0),
            "Vec" | "VecDeque" | "Vector" => create_type("List", arguments),
            "BTreeSet" | "OrdSet" => create_type("Set", arguments),
            "OrdMap" => create_type("Set", vec![create_type("", arguments)]),
            "ByteVec" => create_type("Bytes", arguments),
            "str" => create_type("String", arguments),
            // These types implement `Encode` and `Decode` by delegation.
            "AttemptStore" => self.parse_type(&tokenize_text("[OpenAttempt]")),
            "RunStore" => self.parse_type(&tokenize_text("[OpenRun]")),
            "Timetable" => create_type("StoredTimetable", arguments),
            name => match self.aliases.get(name) {
                Some(target) if arguments.is_empty() => self.parse_type(target),
                _ => create_type(name, arguments),
            },
        }
    }
}

pub fn tokenize_text(text: &str) -> Vec<TokenTree> {
    text.parse::<TokenStream>().expect("the text is Rust source code").into_iter().collect()
}

fn is_punctuation(token: &TokenTree, character: char) -> bool {
    matches!(token, TokenTree::Punct(punctuation) if punctuation.as_char() == character)
}

fn read_group(token: &TokenTree, delimiter: Delimiter) -> Option<Vec<TokenTree>> {
    let TokenTree::Group(group) = token else { return None };
    (group.delimiter() == delimiter).then(|| group.stream().into_iter().collect())
}

/// Splits `tokens` at the commas that are outside of angle brackets.
fn split_list(tokens: &[TokenTree]) -> impl Iterator<Item = &[TokenTree]> {
    let mut depth = 0;
    let elements = tokens.split(move |token| {
        depth += i32::from(is_punctuation(token, '<')) - i32::from(is_punctuation(token, '>'));
        depth == 0 && is_punctuation(token, ',')
    });
    elements.filter(|element| !element.is_empty())
}

/// Returns the name and the arguments of each leading attribute, and the tokens after the attributes and the visibility.
fn split_attributes(mut tokens: &[TokenTree]) -> (Vec<(String, Vec<TokenTree>)>, &[TokenTree]) {
    let mut attributes = Vec::new();
    while let [hash, next, rest @ ..] = tokens
        && is_punctuation(hash, '#')
    {
        if let Some([name, arguments]) = read_group(next, Delimiter::Bracket).as_deref() {
            let arguments = read_group(arguments, Delimiter::Parenthesis);
            attributes.push((name.to_string(), arguments.unwrap_or_default()));
        }
        tokens = &rest[usize::from(is_punctuation(next, '!'))..];
    }
    if let [TokenTree::Ident(keyword), next, rest @ ..] = tokens
        && keyword == "pub"
    {
        let is_restricted = !rest.is_empty() && read_group(next, Delimiter::Parenthesis).is_some();
        tokens = if is_restricted { rest } else { &tokens[1..] };
    }
    (attributes, tokens)
}
