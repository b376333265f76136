//! The printer and the reader against the oracle, on seeded random messages of every type.

use fastrand::Rng;
use prost::Message as _;
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use serde_json::{Map, Value, json};

use super::UnknownFields::{Ignore, Refuse};
use super::*;

const TYPES: [&str; 10] = [
    "SendMessageRequest",
    "StreamResponse",
    "Task",
    "Part",
    "ListTasksRequest",
    "ListTasksResponse",
    "AgentCard",
    "TaskPushNotificationConfig",
    "google.protobuf.Value",
    "google.protobuf.Struct",
];

/// Makes JSON for a message. One value in `faults` is of a random type instead.
struct Maker {
    rng: Rng,
    faults: u32,
}

impl Maker {
    fn text(&mut self) -> String {
        const AWKWARD: [&str; 8] = ["\"", "\\", "\0", "\n", "\u{2028}", "\u{85}", "null", "7"];
        let piece = |maker: &mut Self| match maker.rng.choice(AWKWARD) {
            Some(piece) if maker.rng.bool() => piece.to_owned(),
            _ => maker.rng.char(..).to_string(),
        };
        self.some(piece).concat()
    }

    fn some<T>(&mut self, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.rng.usize(..4)).map(|_| make(self)).collect()
    }

    fn object(&mut self, mut make: impl FnMut(&mut Self) -> Value) -> Value {
        Map::from_iter(self.some(|maker| (maker.text(), make(maker)))).into()
    }

    fn any(&mut self, depth: u8) -> Value {
        const EDGES: [f64; 7] = [0.0, -0.0, 0.1, 1e18, f64::MAX, 5e-324, 9007199254740994.0];
        match self.rng.u8(..if depth == 0 { 6 } else { 9 }) {
            0 => Value::Null,
            1 => self.rng.bool().into(),
            2 => self.text().into(),
            3 => self.rng.choice(EDGES).into(),
            4 => (self.rng.i64(..) >> self.rng.u8(..64)).into(),
            5 => f64::from_bits(self.rng.u64(..)).into(),
            6 => self.some(|maker| maker.any(depth - 1)).into(),
            _ => self.object(|maker| maker.any(depth - 1)),
        }
    }

    fn message(&mut self, message: &MessageDescriptor) -> Value {
        match message.name() {
            "Value" => return self.any(3),
            "Struct" => return self.object(|maker| maker.any(2)),
            "Timestamp" => {
                let ends = ["Z", ".5Z", ".123456789+05:30", "-01:00", "", ".Z", " Z"];
                let end = ends[self.rng.usize(..if self.faults < 100 { 7 } else { 4 })];
                return format!("{:04}-02-28T23:59:07{end}", self.rng.u16(2..9999)).into();
            }
            _ => {}
        }
        let mut members = Map::new();
        let mut has_oneof = false;
        for field in message.fields() {
            let is_oneof = field
                .containing_oneof()
                .is_some_and(|oneof| oneof.fields().len() > 1);
            let name = if self.rng.bool() {
                field.name()
            } else {
                field.json_name()
            };
            if self.rng.bool() && (!is_oneof || !has_oneof || self.is_fault()) {
                has_oneof |= is_oneof;
                members.insert(name.to_owned(), self.field(&field));
            } else if self.rng.u8(..8) == 0 {
                members.insert(name.to_owned(), Value::Null);
            }
        }
        if self.is_fault() {
            members.insert("future".to_owned(), self.any(2));
        }
        members.into()
    }

    fn is_fault(&mut self) -> bool {
        self.rng.u32(..self.faults) == 0
    }

    fn field(&mut self, field: &FieldDescriptor) -> Value {
        match field.kind() {
            _ if self.is_fault() => self.any(1),
            Kind::Message(entry) if field.is_map() => {
                self.object(|maker| maker.single(&entry.map_entry_value_field().kind()))
            }
            kind if field.is_list() => self.some(|maker| maker.single(&kind)).into(),
            kind => self.single(&kind),
        }
    }

    fn single(&mut self, kind: &Kind) -> Value {
        match kind {
            _ if self.is_fault() => self.any(1),
            Kind::Message(message) => self.message(message),
            Kind::String => self.text().into(),
            Kind::Bytes => self
                .rng
                .choice(["", "AA==", "AAE", "-_8", "+/8=", "YWJj"])
                .into(),
            Kind::Bool => self.rng.bool().into(),
            Kind::Enum(_) if self.rng.bool() => self.rng.i32(-1..12).into(),
            Kind::Enum(values) => values
                .values()
                .nth(self.rng.usize(..3))
                .unwrap()
                .name()
                .into(),
            _ if self.rng.bool() => self.rng.i32(-2..3).into(),
            _ => self.rng.i32(..).to_string().into(),
        }
    }
}

fn sample(seed: u64, faults: u32) -> (&'static str, Value) {
    let name = TYPES[seed as usize % TYPES.len()];
    let rng = Rng::with_seed(seed);
    (name, Maker { rng, faults }.message(&descriptor(name)))
}

fn encode(name: &str, text: &[u8], unknown: UnknownFields) -> Result<Vec<u8>> {
    let mut encoded = Vec::new();
    read_into(name, text, unknown, &mut encoded).map(|()| encoded)
}

#[test]
fn the_reader_accepts_and_reads_what_the_oracle_does() {
    let (mut accepted, mut refused) = (0, 0);
    for seed in 0..2000 {
        let (name, json) = sample(seed, 30);
        let unknown = if seed % 3 == 0 { Refuse } else { Ignore };
        let ours = encode(name, json.to_string().as_bytes(), unknown);
        let theirs = oracle::read(name, json.clone(), unknown);
        let meaning = |encoded: &Vec<u8>| oracle::print(name, encoded).unwrap();
        assert_eq!(
            ours.as_ref().ok().map(meaning),
            theirs.as_ref().map(meaning),
            "seed {seed}: {json}"
        );
        *(if ours.is_ok() {
            &mut accepted
        } else {
            &mut refused
        }) += 1;
    }
    assert!(accepted > 1000 && refused > 200, "{accepted}, {refused}");
}

#[test]
fn the_printer_prints_what_the_oracle_does_wherever_it_stops() {
    for seed in 0..1500 {
        let (name, json) = sample(seed, u32::MAX);
        let encoded = oracle::read(name, json, Refuse).unwrap();
        let (mut printer, mut text) = (Printer::new(schema(name), &encoded), Vec::new());
        while !printer.is_done() {
            let enough = text.len() + 1 + seed as usize % 50;
            printer.print(&mut text, enough).unwrap();
        }
        assert_eq!(
            serde_json::from_slice(&text).ok(),
            oracle::print(name, &encoded),
            "seed {seed}"
        );
    }
}

#[test]
fn joined_messages_print_each_key_once() {
    let artifact = |json| oracle::read("Artifact", json, Refuse).unwrap();
    let first = artifact(json!({"name": "a", "parts": [{"text": "1"}], "extensions": ["e"]}));
    let second = artifact(json!({"name": "b", "parts": [{"text": "2"}]}));
    assert_eq!(
        to_text("Artifact", &[first, second].concat()).unwrap(),
        br#"{"name":"b","parts":[{"text":"1"},{"text":"2"}],"extensions":["e"]}"#
    );
    let name = "google.protobuf.Struct";
    let merged = encode(name, br#"{"b":1,"a":2,"b":[3],"":4}"#, Refuse).unwrap();
    assert_eq!(to_text(name, &merged).unwrap(), br#"{"":4,"a":2,"b":[3]}"#);
}

#[test]
fn of_a_repeated_key_the_last_counts() {
    let text = br#"{"parts":[{"text":"a"}],"metadata":{"a":1},"role":1,"parts":[{"url":"b"}],"metadata":null}"#;
    let message: pb::Message = read("Message", text, Refuse).unwrap();
    assert_eq!(
        from_message("Message", &message).unwrap(),
        json!({"role": "ROLE_USER", "parts": [{"url": "b"}]})
    );
}

#[test]
fn an_error_names_its_path() {
    let error = |text: &str| encode("SendMessageRequest", text.as_bytes(), Ignore).unwrap_err();
    assert_eq!(
        error(r#"{"message":{"parts":[{},{"text":5}]}}"#).message,
        "message.parts[1].text is not valid: invalid type: integer `5`, expected a string"
    );
    assert_eq!(error(r#"{"message":5,"#).kind, ErrorKind::MalformedJson);
}

#[test]
fn long_text_and_bytes_go_out_in_pieces_of_whole_characters() {
    let message = pb::Message {
        parts: vec![
            "aé€😀\"\n".repeat(40_000).into(),
            pb::part::Content::Raw(vec![7; 200_001]).into(),
        ],
        ..Default::default()
    };
    let encoded = message.encode_to_vec();
    let mut document = Document::default();
    document.raw("[");
    document
        .message(schema("Message"), encoded.clone().into())
        .unwrap();
    document.raw(",");
    document.value(&from_encoded("Message", &encoded).unwrap());
    document.raw("]");

    let pieces = document
        .pieces(10_000)
        .map(|piece| String::from_utf8(piece.unwrap()).unwrap());
    let pieces: Vec<String> = pieces.collect();
    assert!(pieces.iter().all(|piece| piece.len() < 50_000));
    let expected = oracle::print("Message", &encoded).unwrap();
    assert_eq!(
        parse(pieces.concat().as_bytes()).unwrap(),
        json!([expected, expected])
    );
}

#[test]
fn half_a_surrogate_pair_becomes_the_replacement_character() {
    for (given, meant) in [
        (r#""a\ud83c""#, "a\u{fffd}"),
        (r#""\uDF89\ud83c\udf89""#, "\u{fffd}🎉"),
        (r#""\ud83c\ud83c\udf89\ud83c\n""#, "\u{fffd}🎉\u{fffd}\n"),
        (r#""\\ud83c""#, "\\ud83c"),
    ] {
        assert_eq!(parse(given.as_bytes()).unwrap(), meant, "{given}");
    }
}

#[test]
fn only_what_may_end_a_line_is_escaped() {
    let escape = |reader| escape_line_breaks("\"é¨\u{2028}\u{85}✅😅\u{2029}\"".into(), reader);
    assert_eq!(
        escape(LineReader::Unicode),
        r#""é¨\u2028\u0085✅😅\u2029""#.as_bytes()
    );
    assert_eq!(
        escape(LineReader::AnyCharset),
        r#""é¨\u2028\u0085\u2705\ud83d\ude05\u2029""#.as_bytes()
    );
}

#[test]
fn a_file_is_data_only_if_its_numbers_survive() {
    for exact in [
        "[true,false,-0,9007199254740992,1e300,0.0]",
        "0.10000000000000001",
        r#"["7340032118822150147"]"#,
        "100000000000000000",
        "1.50000000000000000000",
        "[1000000000000000000,-597000000000000000000,1000000000000000000000]",
        "[0.10000000000000000555,1.000000000000000056e-01,99999999999999991611392.000000]",
    ] {
        assert!(read_exact(exact.as_bytes()).is_some(), "{exact}");
    }
    for changed in [
        r#"{"order": 7340032118822150147}"#,
        "-9007199254740993",
        "1000000000000000001",
        "1152921504606846976",
        "0.10000000000000000556",
        "3.14159265358979323846",
        "1e-400",
        "1e400",
        r#""\ud83c""#,
    ] {
        assert!(read_exact(changed.as_bytes()).is_none(), "{changed}");
    }
}
