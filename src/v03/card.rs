//! Cards: 0.3's fields beside those of 1.0, and 1.0's in place of those in an older card file.

use serde_json::{Map, Value, json};

const CARD_VERSION: &str = "0.3.0";

/// Each kind of security scheme: its `type` in 0.3, and the key that wraps it in 1.0.
const SCHEMES: [(&str, &str); 5] = [
    ("apiKey", "apiKeySecurityScheme"),
    ("http", "httpAuthSecurityScheme"),
    ("oauth2", "oauth2SecurityScheme"),
    ("openIdConnect", "openIdConnectSecurityScheme"),
    ("mutualTLS", "mtlsSecurityScheme"),
];

/// 0.3's OAuth flows, the safest first. 1.0 allows a scheme only one.
const FLOWS: [&str; 4] = [
    "authorizationCode",
    "clientCredentials",
    "implicit",
    "password",
];

/// Makes a 1.0 card readable by 0.3 too. `own_url` stands in if the card lists no JSON-RPC interface.
pub fn add_fields(card: &mut Value, own_url: &str) {
    let interfaces = card["supportedInterfaces"].as_array().into_iter().flatten();
    let is_old = |interface: &&Value| {
        let version = interface["protocolVersion"].as_str();
        version.is_some_and(|version| version.starts_with(super::VERSION))
    };
    let best = interfaces
        .filter(|interface| interface["protocolBinding"] == "JSONRPC")
        .min_by_key(|interface| !is_old(interface));
    card["url"] = best.map_or(own_url.into(), |interface| interface["url"].clone());
    card["protocolVersion"] = CARD_VERSION.into();
    card["preferredTransport"] = "JSONRPC".into();
    card["supportsAuthenticatedExtendedCard"] = card["capabilities"]["extendedAgentCard"].clone();

    add_security(card);
    items_mut(card, "skills").for_each(add_security);
    for scheme in values_mut(card, "securitySchemes") {
        let wrapped = SCHEMES
            .iter()
            .find_map(|(kind, key)| Some((*kind, scheme.get(key)?)));
        let Some((kind, flat)) = wrapped else {
            continue;
        };
        let mut flat = flat.clone();
        flat["type"] = kind.into();
        rename(&mut flat, "location", "in");
        for flow in values_mut(&mut flat, "flows") {
            if flow.get("scopes").is_none() {
                flow["scopes"] = json!({});
            }
        }
        if let (Value::Object(scheme), Value::Object(flat)) = (scheme, flat) {
            scheme.extend(flat);
        }
    }
}

fn add_security(holder: &mut Value) {
    let Some(Value::Array(requirements)) = holder.get("securityRequirements") else {
        return;
    };
    let flatten = |requirement: &Value| -> Value {
        let schemes = requirement["schemes"].as_object().into_iter().flatten();
        schemes
            .map(|(name, scopes)| (name, scopes.get("list").cloned().unwrap_or(json!([]))))
            .collect()
    };
    holder["security"] = requirements.iter().map(flatten).collect();
}

/// What a2a-sdk 0.3 verifies of a card for both versions: the fields that it knows, without its own defaults.
pub fn as_python_reads(card: &Value) -> Value {
    let mut card = card.clone();
    let keys = [
        "supportedInterfaces",
        "securityRequirements",
        "protocolVersion",
        "preferredTransport",
    ];
    for key in keys {
        remove(&mut card, key);
    }
    remove(&mut card["capabilities"], "extendedAgentCard");
    for skill in items_mut(&mut card, "skills") {
        remove(skill, "securityRequirements");
    }
    for scheme in values_mut(&mut card, "securitySchemes") {
        remove(scheme, "type");
        for (_, key) in SCHEMES {
            remove(scheme, key);
        }
        if let Some(flows) = scheme.get_mut("flows") {
            remove(flows, "deviceCode");
        }
        for flow in values_mut(scheme, "flows") {
            remove(flow, "pkceRequired");
        }
    }
    card
}

/// JSON text as Python prints it, which that SDK verifies in place of the canonical form.
pub fn ascii(json: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ ..0x7f) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(escape).collect()
}

/// Rewrites a card file of 0.2 or 0.3 as one of 1.0. Returns the paths of what it left out.
pub fn upgrade(card: &mut Value) -> Vec<String> {
    let mut dropped = Vec::new();
    for key in [
        "url",
        "protocolVersion",
        "protocolVersions",
        "preferredTransport",
        "additionalInterfaces",
        "supportsAuthenticatedExtendedCard",
        "authentication",
    ] {
        dropped.extend(take(card, key).map(|_| key.to_owned()));
    }
    if let Some(capabilities) = card.get_mut("capabilities")
        && take(capabilities, "stateTransitionHistory").is_some()
    {
        dropped.push("capabilities.stateTransitionHistory".to_owned());
    }
    upgrade_security(card);
    items_mut(card, "skills").for_each(upgrade_security);
    for key in ["securitySchemes", "security_schemes"] {
        let schemes = card.get_mut(key).and_then(Value::as_object_mut);
        for (name, scheme) in schemes.into_iter().flatten() {
            let flows = upgrade_scheme(scheme).into_iter();
            dropped.extend(flows.map(|flow| format!("{key}.{name}.flows.{flow}")));
        }
    }
    dropped
}

fn upgrade_security(holder: &mut Value) {
    let Some(security) = take(holder, "security") else {
        return;
    };
    let wrap = |requirement: &Value| match requirement.as_object() {
        Some(schemes) if !requirement["schemes"].is_object() => {
            let lists = schemes
                .iter()
                .map(|(name, scopes)| (name, json!({"list": scopes})));
            json!({"schemes": lists.collect::<Value>()})
        }
        _ => requirement.clone(),
    };
    let requirements = match &security {
        Value::Array(requirements) => requirements.iter().map(wrap).collect(),
        _ => security,
    };
    holder["securityRequirements"] = take(holder, "securityRequirements").unwrap_or(requirements);
}

/// Returns the flows that it left out.
fn upgrade_scheme(scheme: &mut Value) -> Vec<&'static str> {
    let Some((_, key)) = SCHEMES.iter().find(|(kind, _)| scheme["type"] == *kind) else {
        return Vec::new();
    };
    // A card for both versions has the scheme in both forms.
    let mut fields = take(scheme, key).unwrap_or_else(|| scheme.take());
    remove(&mut fields, "type");
    rename(&mut fields, "in", "location");
    rename(&mut fields, "in_", "location");
    let mut dropped = Vec::new();
    if let Some(flows) = fields.get_mut("flows") {
        let given = FLOWS.map(|name| take(flows, name).map(|flow| (name, flow)));
        let mut given = given.into_iter().flatten();
        if let Some((name, flow)) = given.next() {
            flows[name] = flow;
        }
        dropped.extend(given.map(|(name, _)| name));
    }
    *scheme = Value::from_iter([(*key, fields)]);
    dropped
}

/// Removes a field under its camelCase or snake_case name, and gives it unless it is null.
pub fn take(holder: &mut Value, name: &str) -> Option<Value> {
    let is_named = |key: &&String| key.replace('_', "").eq_ignore_ascii_case(name);
    let key = holder.as_object()?.keys().find(is_named)?.clone();
    remove(holder, &key).filter(|value| !value.is_null())
}

fn remove(holder: &mut Value, key: &str) -> Option<Value> {
    holder.as_object_mut()?.remove(key)
}

fn rename(holder: &mut Value, from: &str, to: &str) {
    if let Some(value) = remove(holder, from) {
        holder[to] = value;
    }
}

fn items_mut<'a>(holder: &'a mut Value, key: &str) -> impl Iterator<Item = &'a mut Value> {
    let items = holder.get_mut(key).and_then(Value::as_array_mut);
    items.into_iter().flatten()
}

fn values_mut<'a>(holder: &'a mut Value, key: &str) -> impl Iterator<Item = &'a mut Value> {
    let fields = holder.get_mut(key).and_then(Value::as_object_mut);
    fields.into_iter().flat_map(Map::values_mut)
}
