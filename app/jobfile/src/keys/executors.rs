//! The task keys that select an executor other than a process. The rest of the crate reads only `EXECUTORS`.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, PodTemplateSpec};
use stagger_model::executor::ExecutorSpec;
use stagger_model::kubernetes::{KubernetesSpec, ServiceAccount};
use stagger_model::{TaskSpec, format_duration};

use super::drafts::{EntrypointOrigin, TaskDraft};
use crate::declaration::DefaultValue::*;
use crate::declaration::ValueType::*;
use crate::declaration::{DeclaredSpec, KeyDeclaration, ObjectParser, ParseContext, ValueType};
use crate::diagnostics::Diagnostic;
use crate::yaml::{MapEntry, YamlValue};

pub(crate) struct Executor {
    /// The task key that selects the executor and holds its settings.
    pub key: KeyDeclaration<TaskSpec>,
    /// Returns an error message if a task uses this executor, and its merged keys are incomplete or conflict.
    pub find_conflict: fn(&TaskDraft) -> Option<&'static str>,
}

pub(crate) const EXECUTORS: &[Executor] = &[Executor {
    key: KeyDeclaration {
        name: "kubernetes",
        value_type: AnyOf(&[Scalar("image, `none`"), Object(&KUBERNETES_KEYS)]),
        default: Literal("none"),
        example: "{ image: sales-etl:1.4 }",
        meaning: "Runs the task as a [Kubernetes Job](kubernetes.md) instead of a process. A \
            job's `kubernetes` keys are merged into those of `defaults`, and a task's into \
            those of its job. `none` makes the task a process again.",
        parse: parse_kubernetes_settings,
        diff: |task, field| {
            if let ExecutorSpec::Kubernetes(spec) = &task.process.executor {
                field.write_keys(&field.format_nested_prefix(), KUBERNETES_KEYS, &**spec);
            }
        },
    },
    find_conflict: find_kubernetes_conflict,
}];

const KUBERNETES_KEYS: &[KeyDeclaration<KubernetesSpec>] = &[
    KeyDeclaration {
        name: "image",
        value_type: Scalar("image"),
        default: Unset,
        example: "sales-report:2",
        meaning: "The container image. In a task without `run`, the image's own command runs. An \
            image in `defaults` does not give a job a task.",
        parse: |draft, entry, _| {
            draft.entrypoint = EntrypointOrigin::Explicit;
            entry.read_non_blank_text().map(|image| draft.spec.image = Some(image))
        },
        diff: |spec, field| field.write_optional_value(spec.image.as_ref()),
    },
    KeyDeclaration {
        name: "namespace",
        value_type: ValueType::TEXT,
        default: Literal("default"),
        example: "etl",
        meaning: "The namespace of the Job.",
        parse: |draft, entry, _| {
            let namespace = read_validated_text(entry, ServiceAccount::validate_namespace);
            namespace.map(|namespace| draft.spec.account.namespace = namespace.into())
        },
        diff: |spec, field| field.write_value(&spec.account.namespace),
    },
    KeyDeclaration {
        name: "service_account",
        value_type: ValueType::TEXT,
        default: Literal("default"),
        example: "loader",
        meaning: "The service account of the pod.",
        parse: |draft, entry, _| {
            let name = read_validated_text(entry, ServiceAccount::validate_name);
            name.map(|name| draft.spec.account.name = name.into())
        },
        diff: |spec, field| field.write_value(&spec.account.name),
    },
    KeyDeclaration {
        name: "resources",
        value_type: Map(&AnyOf(&[ValueType::TEXT, Map(&ValueType::TEXT)])),
        default: Unset,
        example: "{ cpu: 2, memory: 4Gi }",
        meaning: "The `requests` and `limits` of the container, as in a pod. A quantity directly \
            under `resources` is a request and, unless it is `cpu`, also a limit.",
        parse: |draft, entry, _| set_resources(&mut draft.spec, entry),
        diff: |spec, field| {
            for (section, quantities) in [("requests", &spec.requests), ("limits", &spec.limits)] {
                let quantities = quantities.iter();
                field.write_entries(
                    quantities.map(|(name, quantity)| (format!("{section}.{name}"), quantity)),
                );
            }
        },
    },
    KeyDeclaration {
        name: "secrets",
        value_type: AnyOf(&[Map(&ValueType::TEXT), OneOrMany(&Scalar("Secret name"))]),
        default: Unset,
        example: "{ DB_PASSWORD: warehouse/password }",
        meaning: "Environment variables from Kubernetes Secrets. A map gives each variable a \
            `SECRET/KEY`. A list names Secrets, all of whose keys become variables.",
        parse: |draft, entry, context| set_secrets(&mut draft.spec, entry, context.diagnostics),
        diff: |spec, field| {
            field.write_list(&spec.secrets);
            let keys = spec.secret_keys.iter();
            field
                .write_entries(keys.map(|(name, (secret, key))| (name, format!("{secret}/{key}"))));
        },
    },
    KeyDeclaration {
        name: "template",
        value_type: OpaqueObject,
        default: Unset,
        example: "{ spec: { nodeSelector: { disk: ssd } } }",
        meaning: "A pod template, whose first container is the task. It replaces an inherited \
            template completely, and the other keys override it. `stagger check` validates \
            it against the fields of Kubernetes 1.37.",
        parse: |draft, entry, _| parse_template(draft, entry),
        diff: |spec, field| field.redact_value().write_optional_value(spec.template.as_ref()),
    },
    KeyDeclaration {
        name: "start_timeout",
        value_type: Duration,
        default: Literal("5m"),
        example: "15m",
        meaning: "How long an [error](kubernetes.md#reasons), such as a failed image pull, may \
            prevent the pod from starting.",
        parse: |draft, entry, _| {
            entry.read_duration().map(|timeout| draft.spec.start_timeout = timeout)
        },
        diff: |spec, field| field.write_value(format_duration(spec.start_timeout)),
    },
];

const QUANTITY_SUFFIXES: [&str; 16] =
    ["", "n", "u", "m", "k", "M", "G", "T", "P", "E", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

pub(crate) struct KubernetesDraft {
    spec: KubernetesSpec,
    entrypoint: EntrypointOrigin,
}

impl DeclaredSpec for KubernetesSpec {
    type Draft<'a> = KubernetesDraft;

    const SYNONYMS: &[(&str, &str)] = &[("serviceaccountname", "service_account")];
}

/// Updates only the keys present in `entry`, so that `defaults` can set the namespace and a job can set the image.
fn parse_kubernetes_settings(
    task: &mut TaskDraft,
    entry: &MapEntry,
    context: &mut ParseContext,
) -> Result<(), Diagnostic> {
    let draft = entry.read_value_unless_disabled(|entry| {
        let spec = match &task.spec.process.executor {
            ExecutorSpec::Kubernetes(spec) => (**spec).clone(),
            _ => KubernetesSpec::default(),
        };
        let mut draft = KubernetesDraft { spec, entrypoint: task.entrypoint };
        let parser = ObjectParser::new(entry, KUBERNETES_KEYS)?;
        // The other keys override the template.
        parser.parse_keys(&mut draft, context, |name| name == "template")?;
        parser.parse_keys(&mut draft, context, |name| name != "template")?;
        Ok(draft)
    })?;
    (task.get_process_mut().executor, task.entrypoint) = match draft {
        Some(draft) => (ExecutorSpec::Kubernetes(Box::new(draft.spec)), draft.entrypoint),
        None => (ExecutorSpec::Process, EntrypointOrigin::None),
    };
    Ok(())
}

fn read_validated_text<'e>(
    entry: &'e MapEntry,
    validate: fn(&str) -> Result<(), String>,
) -> Result<&'e str, Diagnostic> {
    validate(entry.read_text()?).or_else(|reason| entry.reject_value(reason)).and(entry.read_text())
}

/// Replaces the whole pod template.
fn parse_template(draft: &mut KubernetesDraft, entry: &MapEntry) -> Result<(), Diagnostic> {
    let mut template: PodTemplateSpec = entry.deserialize_value()?;
    let pod = template.spec.get_or_insert_default();
    if pod.node_name.is_some() {
        return entry
            .reject_value("`nodeName` is incompatible with scheduling gates; use `nodeSelector`");
    }
    let can_restart = |container: &Container| {
        container.restart_policy.as_ref().is_some_and(|policy| policy != "Never")
            || container.restart_policy_rules.is_some()
    };
    if pod.containers.first().is_some_and(can_restart) {
        return entry.reject_value(
            "a container `restartPolicy` would run the command twice in one attempt; use `retries`",
        );
    }
    // The service account determines which workers may run the task, so it is stored only in `account`.
    if let Some(account) = pod
        .service_account_name
        .take()
        .or(pod.service_account.take())
        .filter(|name| !name.is_empty())
    {
        ServiceAccount::validate_name(&account).or_else(|reason| entry.reject_value(reason))?;
        draft.spec.account.name = account.into();
    }
    if pod.containers.first().is_some_and(|container| container.image.is_some()) {
        (draft.spec.image, draft.entrypoint) = (None, EntrypointOrigin::Explicit);
    } else if draft.spec.image.is_none() {
        draft.entrypoint = EntrypointOrigin::None;
    }
    draft.spec.template = Some(
        serde_json::to_string(&template).expect("PodTemplateSpec always serializes to JSON").into(),
    );
    Ok(())
}

/// Accepts `requests` and `limits` as in a pod, or a flat map of requests, in which every resource except `cpu`
/// also sets a limit.
fn set_resources(settings: &mut KubernetesSpec, entry: &MapEntry) -> Result<(), Diagnostic> {
    for resource_entry in entry.node.read_entries(&entry.key)? {
        match &*resource_entry.key {
            "requests" => settings
                .requests
                .extend(read_quantities(resource_entry.node.read_entries(&resource_entry.key)?)?),
            "limits" => settings
                .limits
                .extend(read_quantities(resource_entry.node.read_entries(&resource_entry.key)?)?),
            resource => {
                let quantity = read_quantities(std::slice::from_ref(resource_entry))?;
                settings.limits.extend(quantity.clone().into_iter().filter(|_| resource != "cpu"));
                settings.requests.extend(quantity);
            }
        }
    }
    Ok(())
}

fn read_quantities(entries: &[MapEntry]) -> Result<BTreeMap<String, String>, Diagnostic> {
    let read_quantity = |entry: &MapEntry| {
        let (resource, text) = (&*entry.key, entry.read_text()?);
        if !(matches!(resource, "cpu" | "memory" | "ephemeral-storage")
            || resource.contains('/')
            || resource.starts_with("hugepages-"))
        {
            return Err(entry.diagnose_unknown_key(&[
                "cpu",
                "memory",
                "ephemeral-storage",
                "requests",
                "limits",
            ]));
        }
        let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        match &text[number.len()..] {
            "m" if resource != "cpu" => {
                entry.reject_scalar("the suffix `m` is milli (1/1000); use Mi for megabytes")
            }
            unit if QUANTITY_SUFFIXES.contains(&unit)
                && number.parse::<f64>().is_ok_and(|number| number >= 0.0) =>
            {
                Ok((resource.into(), text.into()))
            }
            _ => entry.reject_scalar("expected a quantity, such as 2, 500m or 4Gi"),
        }
    };
    entries.iter().map(read_quantity).collect()
}

/// Accepts a list of Secret names, or a map from variable name to `SECRET/KEY`.
fn set_secrets(
    settings: &mut KubernetesSpec,
    entry: &MapEntry,
    diagnostics: &mut Vec<Diagnostic>,
) -> Result<(), Diagnostic> {
    if !matches!(entry.node.value, YamlValue::Map(_)) {
        for node in entry.node.as_items() {
            let item = entry.with_node(node);
            let name = item.read_text()?;
            if ServiceAccount::validate_name(name).is_err() {
                // The message omits the value, because the value may be the secret itself.
                return item.reject_value(
                    "expected a Secret name of 1 to 253 lowercase letters, digits, `-` or `.`, in which each dot-separated label starts and ends with a letter or digit",
                );
            }
            settings.secrets.push(name.into());
        }
        return Ok(());
    }
    let keys =
        entry.read_variables(diagnostics, |source| match source.read_text()?.split_once('/') {
            Some((secret, key))
                if ServiceAccount::validate_name(secret).is_ok() && !key.is_empty() =>
            {
                Ok((secret.into(), key.into()))
            }
            // The message omits the value, because the value may be the secret itself.
            _ => source.reject_value("expected SECRET/KEY, such as warehouse/password"),
        });
    settings.secret_keys.extend(keys?);
    Ok(())
}

fn find_kubernetes_conflict(task: &TaskDraft) -> Option<&'static str> {
    let process = &task.spec.process;
    let ExecutorSpec::Kubernetes(_) = process.executor else { return None };
    let checks = [
        (
            task.entrypoint == EntrypointOrigin::None,
            "`kubernetes` is missing the required key `image`",
        ),
        (
            !process.secrets.is_empty(),
            "`secrets` values are read on the worker and would be exposed in the Kubernetes Job: use `secrets` under `kubernetes`",
        ),
        (process.stdin.is_some(), "`stdin` is not supported in a Kubernetes task: remove the key"),
        (
            process.user.is_some(),
            "`user` is not supported in a Kubernetes task: set `runAsUser` in the pod's `template`",
        ),
        (
            process.dir.as_ref().is_some_and(|dir| !dir.starts_with('/')),
            "`dir` must be an absolute path in a Kubernetes task: start the path with `/`",
        ),
    ];
    checks.into_iter().find_map(|(is_violated, message)| is_violated.then_some(message))
}
