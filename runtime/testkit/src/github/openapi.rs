//! Holds exchanges against GitHub's OpenAPI description.
//!
//! A request must be whole and use nothing that is not described. A reply may leave fields out, but
//! each that it has must be described, with its type and among its values.

use std::collections::HashSet;
use std::path::Path;

use serde_json::Value;

use super::Exchange;

struct Description(Value);

pub(super) fn check(file: &Path, exchanges: &[Exchange]) {
    let (description, mut seen) = (
        Description(serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap()),
        HashSet::new(),
    );
    // GraphQL has a schema of its own.
    for own in exchanges
        .iter()
        .filter(|own| own.uri != "/api/graphql" && seen.insert(format!("{own:?}")))
    {
        if let Err(fault) = description.check(own) {
            panic!("{} {}: {fault}", own.method, own.uri);
        }
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn ensure(is_so: bool, fault: String) -> Result<(), String> {
    is_so.then_some(()).ok_or(fault)
}

impl Description {
    fn resolve<'a>(&'a self, value: &'a Value) -> &'a Value {
        value["$ref"].as_str().map_or(value, |target| {
            self.resolve(self.0.pointer(&target[1..]).unwrap())
        })
    }

    fn check(
        &self,
        Exchange {
            method,
            uri,
            request,
            status,
            reply,
        }: &Exchange,
    ) -> Result<(), String> {
        let (path, query) = uri.split_once('?').unwrap_or((uri, ""));
        // A ref is the one parameter that holds a slash.
        let path = path.replace("/ref/heads/", "/ref/heads-");
        let fits = |template: &str| {
            template.matches('/').count() == path.matches('/').count()
                && template
                    .split('/')
                    .zip(path.split('/'))
                    .all(|(own, part)| own == part || own.starts_with('{'))
        };
        let routes = self.0["paths"]
            .as_object()
            .unwrap()
            .iter()
            .filter(|(template, _)| fits(template));
        let (_, route) = routes
            .min_by_key(|(template, _)| template.matches('{').count())
            .ok_or("no such path")?;
        let operation = route
            .get(method.to_lowercase())
            .filter(|own| own["deprecated"] != true)
            .ok_or("no such method")?;
        for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
            let parameter = items(&operation["parameters"])
                .map(|own| self.resolve(own))
                .find(|own| own["name"] == *name && own["in"] == "query");
            let value = value.parse::<u64>().map_or(Value::from(value), Value::from);
            self.conforms(
                &value,
                &parameter.ok_or(format!("no parameter {name}"))?["schema"],
                true,
            )?;
        }
        let schema_of = |body| &self.resolve(body)["content"]["application/json"]["schema"];
        if !request.is_null() {
            self.conforms(request, schema_of(&operation["requestBody"]), true)?;
        }
        // Any read can be conditional.
        let described = operation["responses"]
            .get(if *status == 304 { 200 } else { *status }.to_string())
            .ok_or(format!("no status {status}"))?;
        if reply.is_null() {
            Ok(())
        } else {
            self.conforms(reply, schema_of(described), false)
        }
    }

    fn conforms(&self, value: &Value, schema: &Value, must_be_whole: bool) -> Result<(), String> {
        let schema = self.resolve(schema);
        if value.is_null() {
            return ensure(schema["nullable"] == true, "it cannot be null".into());
        }
        let mut choices = ["oneOf", "anyOf", "allOf"]
            .into_iter()
            .flat_map(|kind| items(&schema[kind]))
            .peekable();
        if choices.peek().is_some() {
            return ensure(
                choices.any(|choice| self.conforms(value, choice, must_be_whole).is_ok()),
                format!("{value} fits no choice"),
            );
        }
        ensure(
            schema
                .get("enum")
                .is_none_or(|all| items(all).any(|own| own == value)),
            format!("{value} is not among its values"),
        )?;
        match (schema["type"].as_str(), value) {
            (Some("string"), Value::String(_))
            | (Some("integer"), Value::Number(_))
            | (Some("boolean"), Value::Bool(_)) => Ok(()),
            (Some("array"), Value::Array(all)) => all
                .iter()
                .try_for_each(|item| self.conforms(item, &schema["items"], must_be_whole)),
            (Some("object"), Value::Object(fields)) => {
                let lacking = items(&schema["required"])
                    .find(|name| must_be_whole && !fields.contains_key(name.as_str().unwrap()));
                ensure(lacking.is_none(), format!("it lacks {lacking:?}"))?;
                fields.iter().try_for_each(|(name, field)| {
                    let own = schema["properties"]
                        .get(name)
                        .ok_or(format!("no field {name}"))?;
                    self.conforms(field, own, must_be_whole)
                        .map_err(|fault| format!("{name}: {fault}"))
                })
            }
            (kind, _) => Err(format!("{value} is no {kind:?}")),
        }
    }
}
