//! Checks every key declaration, through the examples and defaults that the JSON Schema publishes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use stagger_jobfile::{
    FieldChange, SourceFile, build_json_schema, diff_jobs, diff_pools, load_definitions,
    render_reference_page,
};
use stagger_model::{JobSpec, PoolSpec};

use crate::load_jobs;

/// The model fields that are computed from other fields, and therefore have no key.
const DERIVED_FIELDS: &[&str] = &["/pipeline/tasks/*/dependents"];

/// A model type that a job file defines.
trait LoadableDefinition: Debug + PartialEq + Serialize + DeserializeOwned {
    fn load_definition(file: &Value) -> Self;
    fn list_changes(&self, new: &Self) -> Vec<FieldChange>;
}

impl LoadableDefinition for JobSpec {
    fn load_definition(file: &Value) -> Self {
        let jobs = load_jobs(&file.to_string()).unwrap_or_else(|error| panic!("{file}: {error}"));
        (*jobs[0].1).clone()
    }

    fn list_changes(&self, new: &Self) -> Vec<FieldChange> {
        diff_jobs(self, new)
    }
}

impl LoadableDefinition for PoolSpec {
    fn load_definition(file: &Value) -> Self {
        let source = SourceFile { path: "pools.yaml".into(), text: file.to_string() };
        let definitions = load_definitions(&[source], None);
        definitions.unwrap_or_else(|error| panic!("{file}: {error}")).pools.remove(0).spec
    }

    fn list_changes(&self, new: &Self) -> Vec<FieldChange> {
        diff_pools(self, new)
    }
}

/// Job files that differ only in one key.
struct KeyTestCase {
    /// The name of the key, or of the outermost key that it is nested in.
    root_name: String,
    base_file: Value,
    example_file: Value,
    /// `None` if the key has no literal default, or if `base_file` sets it.
    default_file: Option<Value>,
}

/// Returns a case for each key of `object_schema` and each nested key. `pointer` locates the object in `base_file`.
fn build_key_test_cases(
    object_schema: &Value,
    base_file: &Value,
    pointer: &str,
) -> Vec<KeyTestCase> {
    let mut cases = Vec::new();
    for (name, schema) in object_schema["properties"].as_object().unwrap() {
        let set_key = |value: &Value| {
            let mut file = base_file.clone();
            file.pointer_mut(pointer).unwrap()[name] = value.clone();
            file
        };
        let example_file = set_key(&schema["examples"][0]);
        if let Some(nested_schema) = find_object_schema(schema) {
            assert!(schema["examples"][0].is_object(), "the example of `{name}` must be a map");
            let nested_cases =
                build_key_test_cases(nested_schema, &example_file, &format!("{pointer}/{name}"));
            cases.extend(
                nested_cases
                    .into_iter()
                    .map(|case| KeyTestCase { root_name: name.clone(), ..case }),
            );
        }
        let is_unset = base_file.pointer(pointer).unwrap().get(name).is_none();
        cases.push(KeyTestCase {
            root_name: name.clone(),
            base_file: base_file.clone(),
            example_file,
            default_file: schema.get("default").filter(|_| is_unset).map(set_key),
        });
    }
    cases
}

fn find_object_schema(schema: &Value) -> Option<&Value> {
    match schema.get("properties") {
        Some(_) => Some(schema),
        None => schema["anyOf"].as_array()?.iter().find_map(find_object_schema),
    }
}

fn build_job_test_cases() -> Vec<KeyTestCase> {
    let tasks = json!({
        "extract": "true",
        "plan": { "run": "true", "needs": "extract" },
        "load": { "run": "true", "needs": "plan", "for_each": 2 },
    });
    let file = json!({ "jobs": { "a": { "schedule": "@hourly", "except": "2027-01-01", "tasks": tasks } } });
    let definitions = &build_json_schema()["definitions"];
    let mut cases = build_key_test_cases(&definitions["job"], &file, "/jobs/a");
    let get_schema = |owner: &str, name: &str| &definitions[owner]["properties"][name];
    cases.retain(|case| get_schema("job", &case.root_name) != get_schema("task", &case.root_name));
    cases.extend(build_key_test_cases(&definitions["task"], &file, "/jobs/a/tasks/load"));
    // Only a teardown accepts `setup`.
    for case in cases.iter_mut().filter(|case| case.root_name == "setup") {
        for file in [&mut case.base_file, &mut case.example_file] {
            file["jobs"]["a"]["tasks"]["load"]["when"] = json!("teardown");
        }
    }
    cases
}

fn build_pool_test_cases() -> Vec<KeyTestCase> {
    let schema = build_json_schema();
    let pool_schema = find_object_schema(&schema["properties"]["pools"]["additionalProperties"]);
    build_key_test_cases(
        pool_schema.unwrap(),
        &json!({ "pools": { "a": { "slots": 100 } } }),
        "/pools/a",
    )
}

/// Validates `value` against the subset of JSON Schema that `root_schema` uses.
fn matches_schema(value: &Value, schema: &Value, root_schema: &Value) -> bool {
    let Some(keywords) = schema.as_object() else { return schema != false };
    let matches = |value: &Value, schema: &Value| matches_schema(value, schema, root_schema);
    let has_type = |name: &Value| match value {
        Value::Null => name == "null",
        Value::Bool(_) => name == "boolean",
        Value::Number(number) => name == "number" || name == "integer" && number.is_i64(),
        Value::String(_) => name == "string",
        Value::Array(_) => name == "array",
        Value::Object(_) => name == "object",
    };
    let entries = || value.as_object().into_iter().flatten();
    keywords.iter().all(|(keyword, argument)| {
        let arguments = argument.as_array().map_or(std::slice::from_ref(argument), Vec::as_slice);
        match keyword.as_str() {
            "$ref" => {
                matches(value, root_schema.pointer(&argument.as_str().unwrap()[1..]).unwrap())
            }
            "allOf" => arguments.iter().all(|schema| matches(value, schema)),
            "anyOf" => arguments.iter().any(|schema| matches(value, schema)),
            "enum" => arguments.contains(value),
            "type" => arguments.iter().any(has_type),
            "minimum" => value.as_i64().is_none_or(|number| Some(number) >= argument.as_i64()),
            "items" => value.as_array().into_iter().flatten().all(|item| matches(item, argument)),
            "properties" => entries().all(|(name, value)| matches(value, &argument[name])),
            "additionalProperties" => entries().all(|(name, value)| {
                schema["properties"].get(name).is_some() || matches(value, argument)
            }),
            // No test case has a key that matches a pattern.
            "patternProperties" => true,
            "$schema" | "title" | "definitions" | "description" | "examples" | "default" => true,
            _ => panic!("unsupported schema keyword `{keyword}`"),
        }
    })
}

fn assert_test_cases_pass<D: LoadableDefinition>(cases: &[KeyTestCase]) {
    let schema = build_json_schema();
    for KeyTestCase { root_name, base_file, example_file, default_file } in cases {
        for file in default_file.iter().chain([example_file]) {
            assert!(matches_schema(file, &schema, &schema), "the schema rejects {file}");
        }
        let base = D::load_definition(base_file);
        let changes = base.list_changes(&D::load_definition(example_file));
        assert!(
            changes.iter().any(|change| change.key.split('.').any(|part| part == root_name)),
            "the diff omits `{root_name}` for {example_file}: {changes:?}"
        );
        if let Some(file) = default_file {
            assert_eq!(D::load_definition(file), base, "incorrect default in {file}");
        }
    }
}

/// A value in a serialized definition.
struct ModelField<'v> {
    pointer: String,
    /// `pointer` with `*` for each array index.
    path: String,
    value: &'v Value,
}

impl<'v> ModelField<'v> {
    /// Returns this field and all of its descendants.
    fn flatten_fields(self) -> Vec<Self> {
        let create_child = |segment: &str, path_segment: &str, value| Self {
            pointer: format!("{}/{segment}", self.pointer),
            path: format!("{}/{path_segment}", self.path),
            value,
        };
        let children: Vec<_> = match self.value {
            _ if DERIVED_FIELDS.contains(&&*self.path) => return Vec::new(),
            // A diff omits single nanoseconds, so `secs` alone represents a duration.
            Value::Object(fields) => fields
                .iter()
                .filter(|(name, _)| *name != "nanos")
                .map(|(name, value)| create_child(name, name, value))
                .collect(),
            Value::Array(items) => (0..)
                .zip(items)
                .map(|(index, item)| create_child(&format!("{index}"), "*", item))
                .collect(),
            _ => Vec::new(),
        };
        children.into_iter().flat_map(Self::flatten_fields).chain([self]).collect()
    }
}

/// Changes each field of the serialized examples separately, and returns the fields for which no change has a diff.
///
/// A field gets the values that it has in the other examples, and a mutation of its own value. A field that is null
/// in every example cannot be changed, and is therefore also returned.
fn find_fields_without_diff<D: LoadableDefinition>(cases: &[KeyTestCase]) -> BTreeSet<String> {
    let definitions =
        Vec::from_iter(cases.iter().map(|case| D::load_definition(&case.example_file)));
    let documents = Vec::from_iter(definitions.iter().map(|definition| json!(definition)));
    let mut occurrences = BTreeMap::<_, Vec<_>>::new();
    for (index, value) in documents.iter().enumerate() {
        for field in
            (ModelField { pointer: String::new(), path: String::new(), value }).flatten_fields()
        {
            occurrences.entry(field.path.clone()).or_default().push((index, field));
        }
    }
    let has_diff = |index: usize, pointer: &str, value: Value| {
        let mut document = documents[index].clone();
        *document.pointer_mut(pointer).unwrap() = value;
        let changed_definition = serde_json::from_str(&document.to_string());
        changed_definition
            .is_ok_and(|changed| !definitions[index].list_changes(&changed).is_empty())
    };
    occurrences.retain(|_, fields| {
        let is_leaf = |value: &Value| {
            value.as_object().is_none_or(|map| map.is_empty())
                && value.as_array().is_none_or(Vec::is_empty)
        };
        fields.iter().any(|(_, field)| is_leaf(field.value))
            && !fields.iter().any(|(index, field)| {
                let other_values = fields.iter().map(|(_, other)| other.value);
                let replacements = other_values.filter(|&value| value != field.value).cloned();
                mutate_value(field.value)
                    .into_iter()
                    .chain(replacements)
                    .any(|value| has_diff(*index, &field.pointer, value))
            })
    });
    occurrences.into_keys().collect()
}

fn mutate_value(value: &Value) -> Option<Value> {
    match value {
        Value::Bool(flag) => Some(json!(!flag)),
        Value::Number(number) => Some(json!(number.as_i64()? + 1)),
        Value::String(text) => Some(json!(format!("{text}x"))),
        Value::Array(items) if items.is_empty() => Some(json!(["x"])),
        _ => None,
    }
}

#[test]
fn parser_schema_and_diff_accept_every_example_and_default() {
    assert_test_cases_pass::<JobSpec>(&build_job_test_cases());
    assert_test_cases_pass::<PoolSpec>(&build_pool_test_cases());
}

#[test]
fn diff_covers_every_model_field() {
    let mut fields = find_fields_without_diff::<JobSpec>(&build_job_test_cases());
    fields.extend(find_fields_without_diff::<PoolSpec>(&build_pool_test_cases()));
    assert!(fields.is_empty(), "no key's `example` and `diff` cover the model fields {fields:?}");
}

#[test]
fn schema_rejects_unknown_keys_and_incorrect_types() {
    let schema = build_json_schema();
    for job in
        [json!({ "colour": "red" }), json!({ "retries": -1 }), json!({ "overlap": "forbid" })]
    {
        assert!(!matches_schema(&json!({ "jobs": { "a": job } }), &schema, &schema), "{job}");
    }
}

#[test]
fn suggests_every_key_of_the_schema() {
    let schema = build_json_schema();
    for (definition, pattern) in [("job", "{ KEY: x }"), ("task", "{ tasks: { b: { KEY: x } } }")] {
        for name in schema["definitions"][definition]["properties"].as_object().unwrap().keys() {
            let job = pattern.replace("KEY", &name.to_uppercase());
            let error = load_jobs(&format!("jobs: {{ a: {job} }}")).unwrap_err();
            assert!(error.contains(&format!("did you mean `{name}`?")), "{error}");
        }
    }
}

#[test]
fn reference_page_matches_declarations() {
    expect_test::expect_file!["../../../../docs/job-keys.md"].assert_eq(&render_reference_page());
}
