//! Generates samples from a [`Schema`], without using the derived encoders.
//!
//! Each number and each text in a sample is distinct. An option or a collection has one element if that element leads to a
//! pending item, and is empty otherwise, so samples are small and need no sorting.

use std::collections::BTreeSet;
use std::convert::Infallible;

use minicbor::Encoder;
use minicbor::data::Tag;
use stagger_model::format::MIN_VERSION;

use crate::TAG_OFFSET;
use crate::schema::{Item, ItemKind, Schema, Type};

type EncodeResult = Result<(), minicbor::encode::Error<Infallible>>;

pub struct SampleGenerator<'a> {
    schema: &'a Schema,
    /// The paths of the items that occur in no sample.
    pub pending_paths: BTreeSet<String>,
    /// The types that enclose the current value. A recursive occurrence of one is minimal, which bounds the nesting.
    enclosing_types: Vec<&'a str>,
    encoder: Encoder<Vec<u8>>,
    version: u8,
    counter: u32,
}

impl<'a> SampleGenerator<'a> {
    pub fn new(schema: &'a Schema, pending_paths: BTreeSet<String>) -> Self {
        let (enclosing_types, encoder) = (Vec::new(), Encoder::new(Vec::new()));
        Self { schema, pending_paths, enclosing_types, encoder, version: MIN_VERSION, counter: 0 }
    }

    /// Returns a sample that contains at least one pending item, or `None` if `root` contains none and `is_new` is false.
    pub fn generate_sample(&mut self, root: &Type, is_new: bool) -> Option<Vec<u8>> {
        if !is_new && !self.has_pending_type(root) {
            return None;
        }
        (self.version, self.counter) = (MIN_VERSION, 0);
        let pending_count = self.pending_paths.len();
        self.write_value(root, None, is_new).expect("encoding to a Vec cannot fail");
        assert!(
            is_new || self.pending_paths.len() < pending_count,
            "the sample of {root} contains none of {:?}",
            self.pending_paths
        );
        Some([vec![self.version], std::mem::take(self.encoder.writer_mut())].concat())
    }

    fn has_pending_type(&self, value_type: &Type) -> bool {
        self.search_type(value_type, &mut self.enclosing_types.iter().copied().collect())
    }

    fn has_pending_item(&self, item: &'a Item) -> bool {
        self.search_item(item, &mut self.enclosing_types.iter().copied().collect())
    }

    fn search_type(&self, value_type: &Type, visited_types: &mut BTreeSet<&'a str>) -> bool {
        value_type.arguments.iter().any(|argument| self.search_type(argument, visited_types))
            || self.schema.types.get(&value_type.name).is_some_and(|item| {
                visited_types.insert(&item.path) && self.search_item(item, visited_types)
            })
    }

    fn search_item(&self, item: &'a Item, visited_types: &mut BTreeSet<&'a str>) -> bool {
        self.pending_paths.contains(&item.path)
            || item.children.iter().any(|child| self.search_item(child, visited_types))
            || matches!(&item.kind, ItemKind::Field(field) if self.search_type(field, visited_types))
    }

    /// `parameter` is the value of the type parameter `T`. If `is_set` is true, the value differs from its default.
    fn write_value(
        &mut self,
        value: &Type,
        parameter: Option<&Type>,
        is_set: bool,
    ) -> EncodeResult {
        if let Some(item) = self.schema.types.get(&value.name) {
            return self.write_declared_value(item, value.arguments.first());
        }
        let is_set = is_set || self.has_pending_type(value);
        let mut arguments = value.arguments.as_slice();
        self.counter += u32::from(arguments.is_empty());
        let (encoder, counter) = (&mut self.encoder, self.counter);
        match value.name.as_str() {
            "T" => return self.write_value(parameter.expect("`T` has an argument"), None, is_set),
            "Option" if !is_set => return encoder.null()?.ok(),
            "List" | "Set" if !is_set => return encoder.array(0)?.ok(),
            "BTreeMap" if !is_set => return encoder.map(0)?.ok(),
            "Option" => encoder,
            "List" | "Set" => encoder.array(1)?,
            "BTreeMap" => encoder.map(1)?,
            "" => encoder.array(arguments.len() as u64)?,
            "Result" => {
                let index = usize::from(self.has_pending_type(&arguments[1]));
                arguments = &arguments[index..=index];
                self.encoder.array(2)?.u8(index as u8)?
            }
            "Range" => {
                self.encoder.array(2)?;
                self.write_value(&arguments[0], parameter, is_set)?;
                &mut self.encoder
            }
            "bool" => encoder.bool(is_set)?,
            "u8" => encoder.u32((counter - 1) % 255 + 1)?,
            "u16" | "u32" | "u64" | "usize" => encoder.u32(counter)?,
            "u128" => encoder.encode(u128::MAX - u128::from(counter))?,
            "i32" | "i64" => encoder.i64(-i64::from(counter))?,
            "Duration" => encoder.array(2)?.u32(counter)?.u32(500_000_000)?,
            "Bytes" => encoder.bytes(&counter.to_be_bytes())?,
            "Date" => encoder.str(&format!("{}-01-31", 2_000 + counter))?,
            "String" | "JobName" | "PoolName" | "TaskName" | "Team" => {
                encoder.str(&format!("s{counter}"))?
            }
            name => panic!("type {name} does not derive `Encode`: add its encoding to {}", file!()),
        };
        arguments.iter().try_for_each(|argument| self.write_value(argument, parameter, is_set))
    }

    fn write_declared_value(&mut self, item: &'a Item, parameter: Option<&Type>) -> EncodeResult {
        let is_recursive = self.enclosing_types.contains(&item.path.as_str());
        self.enclosing_types.push(&item.path);
        self.start_item(item)?;
        if let ItemKind::Enum = item.kind {
            let mut variants = item.children.iter();
            let variant = variants.find(|variant| !is_recursive && self.has_pending_item(variant));
            let variant = variant.unwrap_or(&item.children[0]);
            self.encoder.array(2)?.u64(variant.get_number("n").unwrap_or_default())?;
            self.start_item(variant)?;
            self.write_fields(variant, parameter)?;
        } else {
            self.write_fields(item, parameter)?;
        }
        self.enclosing_types.pop();
        Ok(())
    }

    fn write_fields(&mut self, parent: &'a Item, parameter: Option<&Type>) -> EncodeResult {
        // The length of the array is known after its elements are generated.
        let prefix = std::mem::take(self.encoder.writer_mut());
        let (mut next_number, mut element_count, mut byte_count) = (0, 0, 0);
        let (mut has_true_field, mut version) = (false, self.version);
        for field in &parent.children {
            let ItemKind::Field(field_type) = &field.kind else { continue };
            let is_option = field_type.name == "Option";
            // Equal shared values would be encoded as references.
            let mut is_set =
                self.pending_paths.contains(&field.path) || field.is_shared() && !is_option;
            // Only one boolean is true in each sample, which distinguishes it from the others.
            if field_type.name == "bool" {
                is_set &= !has_true_field;
                has_true_field |= is_set;
            }
            let is_optional = is_option || field.options.contains_key("tag");
            let is_written = !is_optional || is_set || self.has_pending_type(field_type);

            let number = field.get_number("n").unwrap_or_default();
            (next_number..number).try_for_each(|_| self.encoder.null()?.ok())?;
            next_number = number + 1;
            self.write_tag(field)?;
            if is_set {
                self.pending_paths.remove(&field.path);
            }
            self.write_value(field_type, parameter, is_set)?;
            if is_written {
                (element_count, byte_count) = (next_number, self.encoder.writer().len());
                version = self.version;
            }
        }
        self.version = version;
        let elements = std::mem::replace(self.encoder.writer_mut(), prefix);
        if !parent.options.contains_key("transparent") {
            self.encoder.array(element_count)?;
        }
        self.encoder.writer_mut().extend(&elements[..byte_count]);
        Ok(())
    }

    fn start_item(&mut self, item: &Item) -> EncodeResult {
        self.pending_paths.remove(&item.path);
        self.write_tag(item)
    }

    fn write_tag(&mut self, item: &Item) -> EncodeResult {
        let Some(tag) = item.get_number("tag") else { return Ok(()) };
        self.version = self.version.max((tag - TAG_OFFSET) as u8);
        self.encoder.tag(Tag::new(tag))?.ok()
    }
}
