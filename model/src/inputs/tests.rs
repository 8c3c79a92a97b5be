use expect_test::expect;
use serde_json::{Value, json};

use super::*;
use crate::{ProcessSpec, TaskCommand, TaskItems, format_item_name, matches_item};

fn create_upstream_output(task: &str, is_from_item: bool, text: &str) -> UpstreamOutput {
    let (task, output) = (task.parse().unwrap(), text.parse().unwrap());
    UpstreamOutput { task, is_from_item, item_key: None, output }
}

fn build_inputs(outputs: &[UpstreamOutput]) -> TaskInputs {
    TaskInputs::from_outputs(outputs, ItemMatching::Normalized).unwrap()
}

#[test]
fn builds_variables_and_file_from_lines_and_json() {
    let json = r#" { "id": 12345678901234567890123, "none": [], "null": null, "one": ["a"],
        "sql": "select\n\"1\"", "part": { "a b": [1, 2.50] }, "file": ["x"] }"#;
    let inputs = build_inputs(&[
        UpstreamOutput {
            item_key: Some("FILE".into()),
            ..create_upstream_output("a", false, json)
        },
        create_upstream_output("b", false, "rows=7\nname=x\nname=y"),
        create_upstream_output("c", true, "rows=1\nonce=2"),
        create_upstream_output("c", true, r#"{"rows": [2, 3]}"#),
    ]);
    expect![[r#"{"a":{"id":12345678901234567890123,"none":[],"null":null,"one":["a"],"part":{"a b":[1,2.50]},"sql":"select\n\"1\""},"b":{"name":["x","y"],"rows":"7"},"c":{"once":["2"],"rows":["1",2,3]}}"#]]
        .assert_eq(&inputs.json.unwrap());
    expect![[r#"
        {
            "STAGGER_OUTPUT_A_ID": "12345678901234567890123",
            "STAGGER_OUTPUT_A_NONE": "",
            "STAGGER_OUTPUT_A_NULL": "",
            "STAGGER_OUTPUT_A_ONE": "a",
            "STAGGER_OUTPUT_A_PART": "{\"a b\":[1,2.50]}",
            "STAGGER_OUTPUT_A_SQL": "select\n\"1\"",
            "STAGGER_OUTPUT_B_NAME": "x\ny",
            "STAGGER_OUTPUT_B_ROWS": "7",
            "STAGGER_OUTPUT_C_ONCE": "2",
            "STAGGER_OUTPUT_C_ROWS": "1\n2\n3",
        }
    "#]]
    .assert_debug_eq(&inputs.variables);
}

#[test]
fn rejects_invalid_json_without_quoting_it() {
    let texts = [
        r#"{"a": hunter2}"#,
        r#"{"a": 1} {"b": 2}"#,
        r#"{"a": 1, "hunter 2": 1}"#,
        r#"{"$blob":{}}"#,
        r#"{"a": ["\u0000"]}"#,
        r#"{"a": "\ud800"}"#,
    ];
    expect![[r#"
        the file starts with `{`, but is not one JSON object: expected value at line 1 column 7
        the file starts with `{`, but is not one JSON object: trailing characters at line 1 column 10
        key 2 of the JSON object is invalid: use letters, digits, `_` and `-`, or put it in a nested object
        key 1 of the JSON object is invalid: use letters, digits, `_` and `-`, or put it in a nested object
        the value of key 1 of the JSON object has a NUL character or an unpaired surrogate: remove that escape sequence
        the value of key 1 of the JSON object has a NUL character or an unpaired surrogate: remove that escape sequence"#]]
    .assert_eq(&texts.map(|text| TaskOutput::parse_file(text).unwrap_err()).join("\n"));
}

fn generate_value(rng: &mut fastrand::Rng, depth: u8) -> Value {
    let generate_text = |rng: &mut fastrand::Rng| {
        let characters = ['a', ' ', '"', '\\', '\n', ',', '[', '}', 'é', '😀'];
        String::from_iter((0..rng.u8(..6)).map(|_| characters[rng.usize(..characters.len())]))
    };
    match rng.u8(..if depth == 0 { 4 } else { 6 }) {
        0 => Value::Null,
        1 => rng.i64(..).into(),
        2 | 3 => generate_text(rng).into(),
        4 => (0..rng.u8(..4)).map(|_| generate_value(rng, depth - 1)).collect(),
        _ => {
            (0..rng.u8(..4)).map(|_| (generate_text(rng), generate_value(rng, depth - 1))).collect()
        }
    }
}

#[test]
fn preserves_random_json_values_with_and_without_summary() {
    let mut rng = fastrand::Rng::with_seed(22);
    for _ in 0..500 {
        let value = generate_value(&mut rng, 3);
        let mut upstream =
            create_upstream_output("a", false, &format!("{:#}", json!({ "k": value })));
        let inputs = build_inputs(std::slice::from_ref(&upstream));
        assert_eq!(inputs.json, Some(json!({ "a": { "k": value } }).to_string()));
        let elements = value.as_array().cloned().unwrap_or(vec![value]);
        let texts = elements.iter().map(|element| match element {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            _ => element.to_string(),
        });
        assert_eq!(inputs.variables["STAGGER_OUTPUT_A_K"], Vec::from_iter(texts).join("\n"));

        upstream.output = upstream.output.summarize_output().unwrap();
        assert_eq!(build_inputs(&[upstream]), inputs);
    }
}

#[test]
fn omits_only_large_values_from_summary() {
    let text =
        String::from_iter((0..3_000).map(|index| format!("file={index:090}\n"))) + "rows=3000";
    let summary = TaskOutput::parse_file(&text).unwrap().summarize_output().unwrap();
    let id = BlobId::from_contents(text.as_bytes());
    assert_eq!(
        summary.as_str().replace(&id.to_string(), "ID"),
        r#"{"$blob":{"id":"ID","omitted_keys":["file"]},"rows":"3000","file":"[279001 bytes omitted]"}"#
    );
    assert_eq!(summary.as_str().parse(), Ok(summary.clone()));
    assert_eq!(["FILE", "rows"].map(|key| summary.find_blob_of_key(key)), [Some(id), None]);

    let read_blob = |_| Ok(text.clone().into());
    let items = TaskOutput::load_items([&summary, &summary].into_iter(), "file", read_blob);
    assert_eq!(items.as_ref().map(TaskItems::get_count), Ok(3_000));

    let keys = String::from_iter((0..1_000).map(|index| format!("key-{index:05}=1\n")));
    let error = TaskOutput::parse_file(&keys).unwrap().summarize_output().unwrap_err();
    assert!(error.contains("limit of 8192 bytes"), "{error}");
}

#[test]
fn names_objects_and_multiline_items() {
    let long_object = |suffix| json!({ "path": "é".repeat(100) + suffix }).to_string();
    let items = [
        "eu",
        "{not json}",
        r#"{"table":"orders","shard":7,"columns":["a"]}"#,
        "select\n1",
        &long_object("a"),
        &long_object("b"),
    ];
    let names = items.map(format_item_name);
    assert_eq!(names[..3], ["eu", "{not json}", r#"table=orders,shard=7,columns=["a"]"#]);
    assert!(names[3].starts_with("select 1~"), "{}", names[3]);
    assert_eq!(names[4].chars().count(), 60);
    for (index, name) in names.iter().enumerate() {
        let matches = items.map(|item| matches_item(name, item) && matches_item(item, item));
        assert_eq!(matches, std::array::from_fn(|other_index| other_index == index));
    }
}

#[test]
fn assumes_that_any_unknown_program_reads_inputs() {
    for (script, expected) in [
        ("echo unlocked", false),
        ("rm -f /locks/$STAGGER_DATE && echo ok=1 > $STAGGER_OUTPUT", false),
        ("./unlock.sh", true),
        ("echo $(./read.sh)", true),
        ("echo a\nA=1 ./read.sh", true),
        ("echo ${!name}", true),
        ("cat $STAGGER_INPUTS_FILE", true),
        ("echo $STAGGER_OUTPUT_LIST_ROWS", true),
    ] {
        let process = ProcessSpec::new(TaskCommand::Script(script.into()));
        assert_eq!(process.can_read_inputs(), expected, "{script}");
    }
    assert!(ProcessSpec::new(TaskCommand::Argv([].into())).can_read_inputs());
}
