//! Takes the client and its NICs from the command line of SGLang or vLLM.

use super::Intent;
use crate::record::Client;
use anyhow::{Context, Result, bail};
use itertools::Itertools;
use serde_json::Value;
use std::collections::BTreeMap;

const SGLANG_NICS: [&str; 2] = ["--disaggregation-ib-device", "--mooncake-ib-device"];
const VLLM_CONFIG: &str = "--kv-transfer-config";

#[derive(Default)]
pub struct Server {
    pub intent: Intent,
    /// What was assumed, or left out.
    pub notes: Vec<String>,
}

/// `read_file` gives the text of a file that the command line names.
pub fn of_command(
    arguments: &[String],
    read_file: impl Fn(&str) -> Result<String>,
) -> Result<Server> {
    let words = Vec::from_iter(arguments.iter().flat_map(|argument| in_a_shell(argument)));
    let mut server = Server::default();
    let options = server.options_in(&words);
    if let Some("prefill" | "decode") = options.get("--disaggregation-mode").copied() {
        server.read_sglang(&options, read_file)?;
    }
    if let Some(config) = options.get(VLLM_CONFIG) {
        let config = serde_json::from_str(config);
        server.read_vllm(&config.with_context(|| format!("{VLLM_CONFIG} is not JSON"))?);
    } else if let Some(connector) = options.get(&format!("{VLLM_CONFIG}.kv-connector")) {
        server.read_vllm(&serde_json::json!({ "kv_connector": connector }));
    }
    server.intent.clients = server.intent.clients.into_iter().unique().collect();
    Ok(server)
}

/// The argument of `sh -c` is a command line of its own.
fn in_a_shell(argument: &str) -> Vec<String> {
    let words = argument.contains(" --").then(|| shlex::split(argument)).flatten();
    words.filter(|_| !argument.starts_with(['{', '-'])).unwrap_or_else(|| vec![argument.into()])
}

impl Server {
    /// Both servers take `--name value` and `--name=value`, and the last of several.
    fn options_in<'w>(&mut self, words: &'w [String]) -> BTreeMap<String, &'w str> {
        let mut options = BTreeMap::new();
        for (index, word) in words.iter().enumerate().filter(|(_, word)| word.starts_with("--")) {
            let next = || Some((&**word, &**words.get(index + 1)?));
            let Some((name, value)) = word.split_once('=').or_else(next) else { continue };
            let name = name.replace('_', "-");
            let is_ours = name.starts_with("--disaggregation-")
                || name == VLLM_CONFIG
                || SGLANG_NICS.contains(&&*name);
            if !value.contains('$') {
                options.insert(name, value.trim());
            } else if is_ours {
                self.notes.push(format!(
                    "{name} is not taken into account, because a shell has yet to expand it"
                ));
            }
        }
        options
    }

    fn read_sglang(
        &mut self,
        options: &BTreeMap<String, &str>,
        read_file: impl Fn(&str) -> Result<String>,
    ) -> Result<()> {
        let backend =
            options.get("--disaggregation-transfer-backend").copied().unwrap_or("mooncake");
        let Some(client) = Client::ALL.into_iter().find(|client| client.name() == backend) else {
            self.notes.push(format!("the check knows nothing of the back end {backend}"));
            return Ok(());
        };
        self.intent.clients.push(client);
        let Some((option, nics)) =
            SGLANG_NICS.iter().find_map(|&name| Some((name, *options.get(name)?)))
        else {
            return Ok(());
        };
        if client == Client::Nixl {
            self.notes.push(format!("NIXL ignores {option}. Set UCX_NET_DEVICES instead"));
        } else {
            let lists = lists_in(nics, read_file)
                .with_context(|| format!("cannot make sense of {option}"))?;
            lists.iter().for_each(|list| self.add_nics(list));
        }
        Ok(())
    }

    fn read_vllm(&mut self, config: &Value) {
        let extra = &config["kv_connector_extra_config"];
        let nested = [&extra["connectors"], &config["connectors"]].map(Value::as_array);
        nested.into_iter().flatten().flatten().for_each(|connector| self.read_vllm(connector));

        let connector = config["kv_connector"].as_str().unwrap_or_default().to_lowercase();
        let Some(client) =
            Client::ALL.into_iter().find(|client| connector.starts_with(client.name()))
        else {
            return;
        };
        let transport = match client {
            Client::Mooncake => extra["mooncake_protocol"].as_str(),
            _ => extra["backends"][0].as_str(),
        };
        match client.entry().efa {
            _ if transport == Some("tcp") => return,
            Some(efa) if transport.is_some_and(|it| it.eq_ignore_ascii_case(efa.value)) => {
                self.intent.variables.insert(efa.variable.into(), efa.value.into());
            }
            _ => {}
        }
        self.intent.clients.push(client);
        if client == Client::Mooncake {
            self.add_nics(extra["device_name"].as_str().unwrap_or_default());
        }
    }

    fn add_nics(&mut self, list: &str) {
        for name in list.split(',').map(str::trim).filter(|name| !name.is_empty()) {
            if !self.intent.servers_nics.iter().any(|known| known == name) {
                self.intent.servers_nics.push(name.into());
            }
        }
    }
}

/// SGLang takes one list, a JSON map from each GPU to its list, or a file with such a map.
fn lists_in(value: &str, read_file: impl Fn(&str) -> Result<String>) -> Result<Vec<String>> {
    let text = match value {
        _ if value.ends_with(".json") => read_file(value)?,
        _ if value.starts_with('{') => value.into(),
        _ => return Ok(vec![value.into()]),
    };
    match serde_json::from_str::<BTreeMap<String, String>>(text.trim_start_matches('\u{feff}')) {
        Ok(by_gpu) => Ok(by_gpu.into_values().collect()),
        Err(error) => bail!("it is no map from GPUs to lists of NICs: {error}"),
    }
}

#[test]
fn a_servers_command_line_names_its_client_and_nics() {
    let outline = |line: &str| {
        let read = |_: &str| Ok("\u{feff}{\"0\": \"a\",\r\n\"1\": \"c\"}".into());
        let Server { intent, notes } = of_command(&shlex::split(line).unwrap(), read)?;
        let clients = intent.clients.iter().map(|client| client.name().to_owned());
        let rest = intent.servers_nics.into_iter().chain(intent.variables.into_values());
        anyhow::Ok(clients.chain(rest).chain(notes.iter().map(|_| "(note)".into())).join(" "))
    };
    for (line, expected) in [
        ("sglang --disaggregation-ib-device a", ""),
        ("sglang --disaggregation-mode prefill", "mooncake"),
        ("sglang --disaggregation-mode=decode --mooncake-ib-device 'a, b'", "mooncake a b"),
        ("sglang --disaggregation-mode decode --disaggregation-ib-device map.json", "mooncake a c"),
        (
            r#"sglang --disaggregation-mode decode --disaggregation-transfer-backend mori --disaggregation-ib-device '{"0":"a,b","1":"b"}'"#,
            "mori a b",
        ),
        (
            "sglang --disaggregation-mode decode --disaggregation-transfer-backend nixl --disaggregation-ib-device a",
            "nixl (note)",
        ),
        (
            "sglang --disaggregation-mode decode --disaggregation-transfer-backend mooncake_tcp",
            "(note)",
        ),
        (
            "sh -c 'exec sglang --disaggregation-mode decode --disaggregation-ib-device $NICS'",
            "mooncake (note)",
        ),
        (r#"vllm --kv-transfer-config '{"kv_connector": "MoRIIOConnector"}'"#, "mori"),
        (
            r#"vllm --kv_transfer_config='{"kv_connector":"NixlPullConnector","kv_connector_extra_config":{"backends":["LIBFABRIC"]}}'"#,
            "nixl LIBFABRIC",
        ),
        ("vllm --kv-transfer-config.kv_connector NixlConnector", "nixl"),
        (
            r#"vllm --kv-transfer-config '{"kv_connector":"MultiConnector","kv_connector_extra_config":{"connectors":[{"kv_connector":"NixlConnector"},{"kv_connector":"MooncakeConnector","kv_connector_extra_config":{"device_name":"a"}}]}}'"#,
            "nixl mooncake a",
        ),
    ] {
        assert_eq!(outline(line).unwrap(), expected, "{line}");
    }
    assert!(outline("vllm --kv-transfer-config {").is_err());
    assert!(outline("sglang --disaggregation-mode decode --disaggregation-ib-device {a").is_err());
}
