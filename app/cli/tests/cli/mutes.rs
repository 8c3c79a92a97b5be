//! Tests mutes through the CLI, the API, SQL and metrics.

use stagger_harness::wait_until;

use crate::alerts::{bind_webhook_listener, receive_webhook_request};
use crate::start_standalone_server;

#[test]
fn mutes_only_own_team_and_records_muted_alert() {
    let (environment, _server) = start_standalone_server("jobs:");
    let (listener, url) = bind_webhook_listener(&environment);
    environment.apply_yaml(&format!(
        "pools: {{ db: {{ slots: 2, team: a }} }}\ndefaults: {{ run: exit 3, pool: db, notify: '{url}' }}\njobs: {{ a.job: , b.job: }}"
    ));
    let token =
        environment.build_command("token create analyst --role operate --team a").assert_success();
    let build_team_command =
        |arguments: &str| environment.build_command(arguments).with_token(&token);
    for (arguments, expected_error) in [
        ("mute b.job --for 1h", "team b"),
        ("mute --team b --for 1h", "team b"),
        ("unmute --pool db --team b", "team b"),
        ("mutes b.job", "team b"),
        ("mute a.absent --for 1h", "job a.absent not found"),
        ("mute a.job --for 31d", "must last from 1s to 30d"),
    ] {
        build_team_command(arguments).assert_error(expected_error);
    }
    build_team_command("mute --pool db --for 2h --note migration").assert_success();

    environment.build_command("trigger a.job --wait").assert_error("failed");
    environment.build_command("trigger b.job --wait").assert_error("failed");
    assert_eq!(receive_webhook_request(&listener, 200)["alerts"][0]["job"], "b.job");
    assert_eq!(
        environment.query_rows("SELECT job, task, pool, muted, command = 'stagger rerun ' || launch FROM alerts ORDER BY job"),
        ["a.job,main,db,true,true", "b.job,main,db,false,true"]
    );
    wait_until("the metric to count the muted alert", || {
        environment.read_metric(1, r#"stagger_muted_alerts_total{team="a"}"#) == Some(1)
    });

    environment.build_command("mute b.job --for 1h").assert_success();
    let listing = build_team_command("mutes").assert_success();
    assert!(listing.contains("migration") && !listing.contains("b.job"), "{listing}");
    let query = "SELECT job, pool, team, muted_by, note FROM mutes ORDER BY team";
    assert_eq!(environment.query_rows(query), [",db,a,analyst,migration", "b.job,,b,root,"]);

    build_team_command("unmute --pool db").assert_success();
    build_team_command("unmute a.job").assert_error("job a.job has no mute of its own");
    assert_eq!(
        environment.query_rows(
            "SELECT action, target, detail FROM audit WHERE actor = 'analyst' ORDER BY at"
        ),
        ["mute,pool db,for 2h: migration", "unmute,pool db,"]
    );
}
