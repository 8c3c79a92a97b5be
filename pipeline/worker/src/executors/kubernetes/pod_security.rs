//! Adds the settings that the `restricted` Pod Security profile requires.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Namespace, SeccompProfile};
use kube::ResourceExt;

const ENFORCE_LABEL: &str = "pod-security.kubernetes.io/enforce";

/// The conventional id of the user `nonroot`. It replaces the image's user, which is root in most images.
const NON_ROOT_USER_ID: i64 = 65_532;

pub(super) fn is_restricted(namespace: &Namespace) -> bool {
    namespace.labels().get(ENFORCE_LABEL).is_some_and(|profile| profile == "restricted")
}

/// Sets only the fields that the task's template omits. A template that sets `runAsNonRoot` retains the image's user.
pub(super) fn add_restricted_defaults(job: &mut Job) {
    let pod = job.spec.get_or_insert_default().template.spec.get_or_insert_default();
    let pod_context = pod.security_context.get_or_insert_default();
    let has_pod_user = pod_context.run_as_user.is_some() || pod_context.run_as_non_root.is_some();
    pod_context.run_as_non_root.get_or_insert(true);
    pod_context.seccomp_profile.get_or_insert_with(|| SeccompProfile {
        type_: "RuntimeDefault".into(),
        localhost_profile: None,
    });
    for container in pod.containers.iter_mut().chain(pod.init_containers.iter_mut().flatten()) {
        let context = container.security_context.get_or_insert_default();
        if !has_pod_user && context.run_as_non_root.is_none() {
            context.run_as_user.get_or_insert(NON_ROOT_USER_ID);
        }
        context.allow_privilege_escalation.get_or_insert(false);
        context.capabilities.get_or_insert_default().drop.get_or_insert_with(|| vec!["ALL".into()]);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::executors::kubernetes::manifest::from_json_value;

    #[test]
    fn sets_user_unless_template_selects_one() {
        for (pod_context, container_context, expected_user_id) in [
            (json!({}), json!({}), json!(NON_ROOT_USER_ID)),
            (json!({}), json!({ "runAsUser": 7 }), json!(7)),
            (json!({}), json!({ "runAsNonRoot": true }), json!(null)),
            (json!({ "runAsNonRoot": true }), json!({}), json!(null)),
            (json!({ "runAsUser": 7 }), json!({}), json!(null)),
        ] {
            let mut job: Job = from_json_value(json!({ "spec": { "template": { "spec": {
                "securityContext": pod_context,
                "containers": [{ "name": "task", "securityContext": container_context }],
            } } } }));
            add_restricted_defaults(&mut job);
            let pod = &json!(job)["spec"]["template"]["spec"];
            assert_eq!(pod["containers"][0]["securityContext"]["runAsUser"], expected_user_id);
        }
    }
}
