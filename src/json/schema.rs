//! The descriptors, as tables that the printer and the reader can follow without a search.

use std::collections::HashMap;
use std::sync::LazyLock;

use prost_reflect::{DescriptorPool, FieldDescriptor, MessageDescriptor};

use crate::pb;

/// Field numbers are below this, so that a set of fields fits in a few bits.
pub(super) const MAX_FIELDS: usize = 16;

/// Members that are printed even when they are empty (§3.1.4), each with its empty value.
const ALWAYS_PRINTED: [(&str, &str); 3] = [
    ("lf.a2a.v1.ListTasksResponse.tasks", "[]"),
    ("lf.a2a.v1.ListTasksResponse.next_page_token", "\"\""),
    ("lf.a2a.v1.ListTasksResponse.total_size", "0"),
];

static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
    let mut pool =
        DescriptorPool::decode(pb::DESCRIPTORS).expect("build.rs wrote valid descriptors");
    pool.decode_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
        .expect("tonic's descriptors are valid");
    pool
});

static TABLES: LazyLock<Tables> = LazyLock::new(Tables::build);

/// The type of a value, which decides its JSON form.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Schema {
    String,
    Bytes,
    Bool,
    Int32,
    Enum(EnumId),
    Message(MessageId),
    // These messages have JSON forms of their own.
    Struct,
    Value,
    ListValue,
    Timestamp,
    Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MessageId(usize);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EnumId(usize);

pub(super) struct MessageTable {
    /// Indexed by field number.
    pub fields: Vec<Option<Field>>,
    /// The number and the empty value of each field that is always printed.
    pub always_printed: Vec<(usize, &'static str)>,
    /// For each one-of, its name and its fields' numbers.
    pub oneofs: Vec<(String, Vec<usize>)>,
}

pub(super) struct Field {
    pub number: u32,
    pub name: String,
    pub json_name: String,
    /// `"jsonName":`, ready to print.
    pub key: String,
    /// For a list or a map, the type of its values.
    pub schema: Schema,
    pub shape: Shape,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    /// One value, which counts as absent when it is zero or empty.
    Plain,
    /// One value, which is printed whenever it is there.
    Optional,
    List,
    /// Its keys are strings.
    Map,
}

struct Tables {
    messages: Vec<MessageTable>,
    /// Each enum's numbers and names.
    enums: Vec<Vec<(i32, String)>>,
    /// Messages by their full names, and A2A's also by their bare names.
    by_name: HashMap<String, Schema>,
    /// Each method's response, by the method's name.
    responses: HashMap<String, Schema>,
}

/// The schema of a message by its full name, or by its bare name if it is one of A2A's.
pub fn schema(name: &str) -> Schema {
    match TABLES.by_name.get(name) {
        Some(schema) => *schema,
        None => panic!("{name} is not a known message"),
    }
}

/// The schema of what the method called `method` answers with.
pub fn response_schema(method: &str) -> Schema {
    TABLES.responses[method]
}

/// The descriptor of a message, named as for [`schema`].
pub fn descriptor(name: &str) -> MessageDescriptor {
    POOL.get_message_by_name(&format!("lf.a2a.v1.{name}"))
        .or_else(|| POOL.get_message_by_name(name))
        .unwrap_or_else(|| panic!("{name} is not a known message"))
}

impl MessageId {
    pub(super) fn table(self) -> &'static MessageTable {
        &TABLES.messages[self.0]
    }
}

impl EnumId {
    pub(super) fn name_of(self, number: i32) -> Option<&'static str> {
        let mut values = TABLES.enums[self.0].iter();
        Some(&values.find(|value| value.0 == number)?.1)
    }

    pub(super) fn number_of(self, name: &str) -> Option<i32> {
        let mut values = TABLES.enums[self.0].iter();
        Some(values.find(|value| value.1 == name)?.0)
    }
}

impl MessageTable {
    pub fn by_number(&self, number: u32) -> Option<&Field> {
        self.fields.get(number as usize)?.as_ref()
    }

    pub fn by_name(&self, name: &str) -> Option<&Field> {
        let mut fields = self.fields.iter().flatten();
        fields.find(|field| field.json_name == name || field.name == name)
    }
}

impl Tables {
    fn build() -> Self {
        let mut tables = Self {
            messages: Vec::new(),
            enums: Vec::new(),
            by_name: HashMap::new(),
            responses: HashMap::new(),
        };
        for (name, schema) in [
            ("Struct", Schema::Struct),
            ("Value", Schema::Value),
            ("ListValue", Schema::ListValue),
            ("Timestamp", Schema::Timestamp),
            ("Duration", Schema::Duration),
        ] {
            let name = format!("google.protobuf.{name}");
            tables.by_name.insert(name, schema);
        }
        for detail in ["ErrorInfo", "BadRequest", "RetryInfo"] {
            tables.add_message(&descriptor(&format!("google.rpc.{detail}")));
        }
        let service = POOL.get_service_by_name(pb::SERVICE);
        for method in service.expect("a2a.proto has the service").methods() {
            tables.add_message(&method.input());
            let response = tables.add_message(&method.output());
            tables.responses.insert(method.name().to_owned(), response);
        }
        tables
    }

    /// Adds the messages in its fields first. Only the well-known ones hold themselves.
    fn add_message(&mut self, message: &MessageDescriptor) -> Schema {
        if let Some(known) = self.by_name.get(message.full_name()) {
            return *known;
        }
        let mut table = MessageTable {
            fields: (0..MAX_FIELDS).map(|_| None).collect(),
            always_printed: Vec::new(),
            oneofs: Vec::new(),
        };
        for field in message.fields() {
            let number = field.number() as usize;
            table.fields[number] = Some(self.field(&field));
            let always = ALWAYS_PRINTED.iter().find(|row| row.0 == field.full_name());
            table
                .always_printed
                .extend(always.map(|row| (number, row.1)));
        }
        for oneof in message.oneofs().filter(|oneof| oneof.fields().len() > 1) {
            let numbers = oneof.fields().map(|field| field.number() as usize);
            table
                .oneofs
                .push((oneof.name().to_owned(), numbers.collect()));
        }

        let schema = Schema::Message(MessageId(self.messages.len()));
        self.messages.push(table);
        self.by_name.insert(message.full_name().to_owned(), schema);
        if message.package_name() == "lf.a2a.v1" {
            self.by_name.insert(message.name().to_owned(), schema);
        }
        schema
    }

    fn field(&mut self, field: &FieldDescriptor) -> Field {
        use prost_reflect::Kind;

        let (shape, kind) = match field.kind() {
            Kind::Message(entry) if field.is_map() => {
                (Shape::Map, entry.map_entry_value_field().kind())
            }
            kind if field.is_list() => (Shape::List, kind),
            kind if field.supports_presence() => (Shape::Optional, kind),
            kind => (Shape::Plain, kind),
        };
        let schema = match kind {
            Kind::String => Schema::String,
            Kind::Bytes => Schema::Bytes,
            Kind::Message(message) => self.add_message(&message),
            _ if shape == Shape::List => panic!("{} is a packed list", field.full_name()),
            Kind::Bool => Schema::Bool,
            Kind::Int32 => Schema::Int32,
            Kind::Enum(descriptor) => {
                let values = descriptor.values();
                let values = values.map(|value| (value.number(), value.name().to_owned()));
                self.enums.push(values.collect());
                Schema::Enum(EnumId(self.enums.len() - 1))
            }
            other => panic!("{} has the type {other:?}, which is new", field.full_name()),
        };
        Field {
            number: field.number(),
            name: field.name().to_owned(),
            json_name: field.json_name().to_owned(),
            key: format!("\"{}\":", field.json_name()),
            schema,
            shape,
        }
    }
}
