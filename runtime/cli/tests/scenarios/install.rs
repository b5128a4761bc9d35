//! `proctor install`, and the hooks that it adds.

use serde_json::{Value, json};

use crate::sample;

#[test]
fn a_clients_own_configuration_is_the_same_after_installing_and_removing() {
    let world = sample();
    let own = [
        (
            "home/.claude.json",
            "{\n\t\"z\": 1,\n\t\"mcpServers\": {\n\t\t\"other\": {}\n\t}\n}\n",
        ),
        ("home/.claude/CLAUDE.md", "\u{feff}Mine\r\n"),
        (
            "home/dotfiles/codex.toml",
            "# Mine\nmodel = 'm' # really\n\n[mcp_servers.other]\ncommand = 'o'\n",
        ),
        (
            "home/.cursor/cli-config.json",
            "{\n  \"permissions\": {\n    \"allow\": [],\n    \"deny\": [\n      \"Shell(rm)\"\n    ]\n  }\n}\n",
        ),
    ];
    own.iter().for_each(|(path, text)| world.write(path, text));
    world.sh("chmod 600 ~/.claude.json; mkdir ~/.codex; ln -s ../dotfiles/codex.toml ~/.codex/config.toml");
    for flags in [&["claude", "--hooks"][..], &["codex"], &["cursor"]] {
        let install = || {
            world
                .proctor(&[&["install", "--rules"], flags].concat())
                .exits(0)
        };
        install().says("updated").says("has your shell");
        install().says("nothing to change");
    }
    world.sh("cd; grep -q 'Bash(proctor approve:\\*)' .claude/settings.json; grep -q 'Shell(proctor:token' .cursor/cli-config.json
        grep -q mcp_servers.proctor dotfiles/codex.toml; grep -q task_claim .claude/CLAUDE.md; [ $(stat -c %a .claude.json) = 600 ]");
    world.sh("for client in claude codex cursor; do proctor install $client --remove; done");
    for (path, text) in own {
        assert_eq!(std::fs::read_to_string(world.path(path)).unwrap(), text);
    }
    world
        .try_sh("grep -rl proctor ~/.claude ~/.codex ~/.cursor .cursor")
        .exits(1);
}

#[test]
fn a_file_that_cannot_be_read_stops_all_and_a_projects_files_name_no_path() {
    let world = sample();
    for broken in ["{ // comment\n}", "{\"permissions\": 5}"] {
        world.write("home/.claude/settings.json", broken);
        world
            .proctor(&["install", "claude"])
            .exits(2)
            .says("settings.json");
        world.sh("test ! -e ~/.claude.json");
    }
    let servers: Value = serde_json::from_str(
        &world.sh("cd docs; proctor install claude --project >&2; cat ../.mcp.json"),
    )
    .unwrap();
    assert_eq!(
        servers["mcpServers"]["proctor"],
        json!({"type": "stdio", "command": "proctor", "args": ["mcp"]})
    );
}

#[test]
fn hooks_announce_mirror_and_release_and_never_fail() {
    let world = sample();
    let hook = |event: Value| world.sh(&format!("proctor hook <<'END'\n{event}\nEND"));
    world.sh("proctor task create Mend --check='Keep me'");
    assert!(hook(json!({"hook_event_name": "SessionStart"})).contains("1: \"Mend\""));
    let mut ann = world.agent("ann");
    ann.call("task_claim", json!({}));
    for status in ["pending", "completed"] {
        hook(
            json!({"hook_event_name": "PostToolUse", "tool_name": "TodoWrite", "tool_input": {"todos": [{"content": "Read", "status": status}]}}),
        );
    }
    hook(json!({"hook_event_name": "SessionEnd"}));
    let task = ann.call("task_get", json!({"id": 1}));
    assert_eq!(
        json!([task["state"], task["checklist"]]),
        json!(["open", ["[ ] Keep me", "[x] to-do: Read"]])
    );
    assert_eq!(world.sh("echo junk | proctor hook; cd /; echo {} | proctor hook; echo {} | PROCTOR_HOME=/proc/x proctor hook"), "");
}
