//! The prober's commands without a cluster.

use std::io::{BufRead, BufReader, Write};
use std::time::Duration;

use serde_json::json;

use crate::assert_has;
use crate::kit::*;

#[test]
fn a_spec_of_a_later_version_is_refused() {
    assert_has!(
        run(
            &[
                "probe",
                r#"{"apiVersion": "webhook-gate/v2", "targets": 1}"#
            ],
            ""
        )
        .refused(),
        "webhook-gate/v2",
        "use an image"
    );
}

/// A mock on loopback: an apiserver that restarts, throttles and hangs cannot be had on demand.
#[test]
fn an_apiserver_that_stumbles_is_asked_again() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let server = format!("http://{}", listener.local_addr().unwrap());
    let (sender, arrivals) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let forbidden =
            json!({"kind": "Status", "message": "cannot get resource \"services/proxy\""});
        let mut script = [
            "drop",
            "429 Too Many Requests\r\nRetry-After: 2",
            "503 Busy\r\nRetry-After: 2",
            "403 Forbidden",
            "hang",
        ]
        .into_iter();
        let mut held = Vec::new();
        for mut connection in listener.incoming().flatten() {
            BufReader::new(&connection)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .for_each(drop);
            sender.send(std::time::Instant::now()).unwrap();
            match script.next().unwrap_or("200 OK") {
                "drop" => {}
                "hang" => held.push(connection),
                head => write!(
                    connection,
                    "HTTP/1.1 {head}\r\nConnection: close\r\n\r\n{forbidden}"
                )
                .unwrap(),
            }
        }
    });
    let folder = Folder::new();
    let kubeconfig = json!({
        "clusters": [{"name": "mock", "cluster": {"server": server}}],
        "contexts": [{"name": "mock", "context": {"cluster": "mock"}}],
        "current-context": "mock",
    });
    let mut wait = command(&[
        "wait",
        "-f-",
        "--proxy-only",
        "--format=json",
        "--kubeconfig",
        &folder.write("config", &kubeconfig.to_string()),
    ]);
    ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"]
        .iter()
        .for_each(|name| _ = wait.env_remove(name));
    assert_eq!(
        finish(&mut wait, OPERATOR).json()["targets"][0]["stages"]["reach"]["state"],
        "proved"
    );
    let arrivals: Vec<_> = arrivals.try_iter().collect();
    assert!(
        [1, 2]
            .iter()
            .all(|&at| arrivals[at + 1] - arrivals[at] >= Duration::from_secs(2)),
        "Retry-After is obeyed"
    );
}
