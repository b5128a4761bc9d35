//! What `setup`, the one step with a network, can reach and what it is given.

use proctor_testkit::{FIX, Model, World};

use crate::sample;

fn with_setup(script: &str) -> World {
    let world = sample().with_probe();
    world.commit(&[
        (
            "proctor.toml",
            "verify = 'sh check.sh'\nsetup = 'sh -ex setup.sh'",
        ),
        ("setup.sh", script),
    ]);
    world
}

#[test]
fn setup_reaches_the_users_mirror_but_no_other_service_of_the_host() {
    let (mirror, service) = (Model::start([]), Model::start([]));
    let (allowed, port) = (mirror.address, service.address.port());
    let world = with_setup(&format!(
        "grep {allowed} ~/.npmrc
         probe get {allowed} /direct; probe get $HTTP_PROXY http://{allowed}/proxied; probe tunnel $HTTPS_PROXY {allowed}
         if probe connect 127.0.0.1:{port}; then exit 1; fi
         for host in 127.0.0.1 localhost '[::ffff:127.0.0.1]'; do
             probe get $HTTP_PROXY http://$host:{port}/ | grep ' 403 '
             probe tunnel $HTTPS_PROXY $host:{port} | grep ' 403 '
         done"
    ));
    world.write("home/.npmrc", &format!("registry=http://{allowed}/"));
    world
        .run(&format!(
            "if probe connect {allowed}; then exit 1; fi; [ -z \"$HTTPS_PROXY\" ]; {FIX}"
        ))
        .exits(0);
    assert_eq!(
        mirror
            .seen()
            .iter()
            .map(|seen| &seen.uri)
            .collect::<Vec<_>>(),
        ["/direct", "/proxied", "/"]
    );
    assert!(service.seen().is_empty());
}

#[test]
fn setup_goes_through_the_users_proxy_without_learning_its_password() {
    let (proxy, mirror) = (Model::start([]), Model::start([]));
    let url = format!("http://{}/simple", mirror.address);
    let mut world =
        with_setup("if env | grep hunter2; then exit 1; fi; probe get $HTTP_PROXY $PIP_INDEX_URL");
    world.set("PIP_INDEX_URL", &url);
    world.set("http_proxy", format!("http://me:hunter2@{}", proxy.address));
    world.run(FIX).exits(0);
    let seen = &proxy.seen()[0];
    assert_eq!(
        (
            &seen.uri,
            seen.headers["proxy-authorization"].to_str().unwrap()
        ),
        (&url, "Basic bWU6aHVudGVyMg==")
    );
    assert!(mirror.seen().is_empty());
}

#[test]
fn credentials_and_included_files_go_in_only_with_consent_and_never_stay() {
    let world = with_setup("if grep -q _authToken ~/.npmrc; then touch ~/logged-in; fi");
    world.write("home/.npmrc", "//registry.example/:_authToken=hunter2");
    world.commit(&[(".worktreeinclude", "*.log\n")]);
    world.write("home/project/config/env.log", "hunter2");
    world
        .run(&format!("[ ! -e ~/logged-in ]; [ ! -e config ]; {FIX}"))
        .exits(0);

    world.write(
        "state/config.toml",
        "[repositories.'~/project']\nregistry_credentials = true\nworktreeinclude = true",
    );
    let script = format!(
        "[ -e ~/logged-in ]; if grep _auth ~/.npmrc; then exit 1; fi; rm .gitignore; {FIX}"
    );
    let branch = world
        .run_with(&script, &["--attempts=1", "--verify=[ -s config/env.log ]"])
        .exits(0)
        .branch();
    world.try_sh(&format!("git grep hunter2 {branch} || grep -r hunter2 \"$PROCTOR_HOME\"/cache/*/snapshots/*/home \"$PROCTOR_HOME\"/cache/*/snapshots/*/work")).exits(1);
}

#[test]
fn the_users_package_caches_are_read_but_never_written() {
    let world = with_setup("cd ~/.cargo/registry; cat old; echo x > fetched");
    world.write("home/.cargo/registry/old", "cached");
    world
        .run(&format!(
            "{FIX}; cd ~/.cargo/registry; cat fetched; echo spoiled > old"
        ))
        .exits(0);
    assert_eq!(world.sh("cd ~/.cargo/registry; ls; cat old"), "old\ncached");
}
