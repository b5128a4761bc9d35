//! Anthropic's Messages and OpenAI's Chat Completions, as far as the loop uses them.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Anthropic requires a limit. The gateway lowers it to what the budget allows.
const OUTPUT_LIMIT: u32 = 16_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Api {
    Anthropic,
    OpenAi,
}

#[derive(Debug, Clone)]
pub(super) struct Definition {
    pub(super) name: String,
    pub(super) description: String,
    pub(super) schema: Value,
}

#[derive(Debug)]
pub(super) struct Call {
    id: String,
    pub(super) name: String,
    /// Null if the model wrote no JSON.
    pub(super) arguments: Value,
}

#[derive(Debug)]
pub(super) struct Reply {
    /// As it goes back into the history, thinking included. An empty one does not.
    pub(super) message: Option<Value>,
    pub(super) text: String,
    pub(super) is_refusal: bool,
    pub(super) calls: Vec<Call>,
    pub(super) is_cut: bool,
    /// Of the request and the reply together.
    pub(super) tokens: u64,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

/// For a history that is no longer the one which its thinking was signed for.
pub(super) fn forget_thinking(history: &mut Vec<Value>) {
    history.retain_mut(|message| {
        message
            .get_mut("content")
            .and_then(Value::as_array_mut)
            .is_none_or(|blocks| {
                blocks.retain(|block| {
                    block["type"] != "thinking" && block["type"] != "redacted_thinking"
                });
                !blocks.is_empty()
            })
    });
}

impl Api {
    pub(super) fn path(self) -> &'static str {
        match self {
            Self::Anthropic => "/v1/messages",
            Self::OpenAi => "/chat/completions",
        }
    }

    pub(super) fn user(self, text: &str) -> Value {
        match self {
            Self::Anthropic => json!({"role": "user", "content": [{"type": "text", "text": text}]}),
            Self::OpenAi => json!({"role": "user", "content": text}),
        }
    }

    pub(super) fn results(self, results: &[(&Call, Result<String, String>)]) -> Vec<Value> {
        let results = results.iter().map(|(call, result)| match (self, result) {
            (Self::Anthropic, Ok(text) | Err(text)) => json!({"type": "tool_result", "tool_use_id": call.id, "content": text, "is_error": result.is_err()}),
            (Self::OpenAi, Ok(text)) => json!({"role": "tool", "tool_call_id": call.id, "content": text}),
            (Self::OpenAi, Err(why)) => json!({"role": "tool", "tool_call_id": call.id, "content": format!("Error: {why}")}),
        });
        match self {
            Self::Anthropic => vec![json!({"role": "user", "content": results.collect::<Value>()})],
            Self::OpenAi => results.collect(),
        }
    }

    /// All of a request that is the same in every turn.
    pub(super) fn preamble(self, model: &str, system: &str, tools: &[Definition]) -> Value {
        let tools = tools.iter().map(|Definition { name, description, schema }| match self {
            Self::Anthropic => json!({"name": name, "description": description, "input_schema": schema}),
            Self::OpenAi => json!({"type": "function", "function": {"name": name, "description": description, "parameters": schema}}),
        }).collect::<Value>();
        match self {
            Self::Anthropic => json!({"model": model, "max_tokens": OUTPUT_LIMIT, "tools": tools,
                "system": [{"type": "text", "text": system, "cache_control": {"type": "ephemeral"}}], "messages": []}),
            Self::OpenAi => {
                json!({"model": model, "tools": tools, "messages": [{"role": "system", "content": system}]})
            }
        }
    }

    /// Anthropic caches up to a mark, which goes at the end of the history. OpenAI needs none.
    pub(super) fn request(
        self,
        preamble: &Value,
        history: &[Value],
        latest: &str,
        may_call: bool,
    ) -> Value {
        let (mut request, mut history) = (preamble.clone(), history.to_vec());
        if let Some(block) = history
            .last_mut()
            .and_then(|last| last["content"].as_array_mut()?.last_mut())
            .filter(|_| self == Self::Anthropic)
        {
            block["cache_control"] = json!({"type": "ephemeral"});
        }
        if !may_call {
            request["tool_choice"] = if self == Self::Anthropic {
                json!({"type": "none"})
            } else {
                json!("none")
            };
        }
        if let Some(messages) = request["messages"].as_array_mut() {
            messages.extend(history.into_iter().chain([self.user(latest)]));
        }
        request
    }

    pub(super) fn reply(self, body: &Value) -> Option<Reply> {
        let tokens = |names: &[&str]| {
            names
                .iter()
                .filter_map(|name| body["usage"][name].as_u64())
                .sum()
        };
        match self {
            Self::Anthropic => {
                let blocks = body["content"].as_array()?;
                let of = |kind| blocks.iter().filter(move |block| block["type"] == kind);
                Some(Reply {
                    message: (!blocks.is_empty())
                        .then(|| json!({"role": "assistant", "content": blocks})),
                    text: of("text").map(|block| text(&block["text"])).collect(),
                    calls: of("tool_use")
                        .map(|call| Call {
                            id: text(&call["id"]),
                            name: text(&call["name"]),
                            arguments: call["input"].clone(),
                        })
                        .collect(),
                    is_refusal: body["stop_reason"] == "refusal",
                    is_cut: body["stop_reason"] == "max_tokens"
                        || body["stop_reason"] == "model_context_window_exceeded",
                    tokens: tokens(&[
                        "input_tokens",
                        "cache_read_input_tokens",
                        "cache_creation_input_tokens",
                        "output_tokens",
                    ]),
                })
            }
            Self::OpenAi => {
                let (choice, mut calls) = (&body["choices"][0], Vec::new());
                let mut message = Value::from(choice["message"].as_object()?.clone());
                message["role"] = "assistant".into();
                for call in message
                    .get_mut("tool_calls")
                    .and_then(Value::as_array_mut)
                    .into_iter()
                    .flatten()
                {
                    let arguments: Value =
                        serde_json::from_str(&text(&call["function"]["arguments"]))
                            .unwrap_or_default();
                    // Servers parse the calls in a history, and refuse one that was cut off.
                    if let Some(written) = call
                        .pointer_mut("/function/arguments")
                        .filter(|_| !arguments.is_object())
                    {
                        *written = "{}".into();
                    }
                    calls.push(Call {
                        id: text(&call["id"]),
                        name: text(&call["function"]["name"]),
                        arguments,
                    });
                }
                Some(Reply {
                    text: text(&message["content"]),
                    is_refusal: choice["finish_reason"] == "content_filter"
                        || !text(&message["refusal"]).is_empty(),
                    message: (message["content"].is_string() || !calls.is_empty())
                        .then_some(message),
                    calls,
                    is_cut: choice["finish_reason"] == "length",
                    tokens: tokens(&["prompt_tokens", "completion_tokens"]),
                })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_way_of_stopping_early_passes_for_the_end_of_the_work() {
        let anthropic = |stop| {
            Api::Anthropic
                .reply(&json!({"content": [], "stop_reason": stop}))
                .expect("it is a reply")
        };
        let openai = |stop, refusal: Option<&str>| {
            Api::OpenAi
                .reply(
                    &json!({"choices": [{"message": {"refusal": refusal}, "finish_reason": stop}]}),
                )
                .expect("it is a reply")
        };
        assert!(
            anthropic("refusal").is_refusal && anthropic("model_context_window_exceeded").is_cut
        );
        assert!(openai("content_filter", None).is_refusal && openai("stop", Some("No")).is_refusal);
        assert!(!anthropic("end_turn").is_refusal && !openai("stop", None).is_refusal);
    }

    #[test]
    fn thinking_is_forgotten_and_leaves_no_empty_message() {
        let (thought, call) = (json!({"type": "thinking"}), json!({"type": "tool_use"}));
        let mut history = vec![
            json!({"content": [thought, call]}),
            json!({"content": [thought]}),
            json!({"content": "Hi"}),
        ];
        forget_thinking(&mut history);
        assert_eq!(
            history,
            [json!({"content": [call]}), json!({"content": "Hi"})]
        );
    }
}
