//! Joins neighbouring inserts into one statement, because each statement costs both sides a system call.
//!
//! Updates stay apart. Their joined form is a join, whose kept plan might read the whole table once that has grown.

use tokio_postgres::types::Type;

use crate::store::sql::database::Statement;
use crate::store::sql::row::Value;

/// Only rows whose blobs are this small are joined, so that the joined statement travels quickly too.
const MAX_BLOB_BYTES: usize = 1 << 10;

/// Whether both insert a small row in the same way. Neighbours that upsert must have different keys.
pub fn can_join(first: &Statement, second: &Statement) -> bool {
    let is_small =
        |param: &Value| !matches!(param, Value::Blob(bytes) if bytes.len() > MAX_BLOB_BYTES);
    first.sql == second.sql
        && split_insert(&first.sql).is_some()
        && first.params.iter().chain(&second.params).all(is_small)
}

/// The form of an insert that takes an array for each of its parameters, whose types are `types`.
pub fn with_arrays(sql: &str, types: &[Type]) -> Option<String> {
    let (into, row, on_conflict) = split_insert(sql)?;
    let (mut arrays, mut names) = (Vec::new(), Vec::new());
    for (number, kind) in (1..).zip(types) {
        arrays.push(format!("${number}::{}[]", kind.name()));
        names.push(format!("p{number}"));
    }
    let (row, arrays, names) = (row.replace('$', "p"), arrays.join(", "), names.join(", "));
    Some(format!(
        "{into}SELECT {row} FROM unnest({arrays}) AS given({names}){on_conflict}"
    ))
}

/// The parameters for [`with_arrays`].
pub fn arrays(inserts: &[Statement]) -> Vec<Vec<&Value>> {
    let count = inserts.first().map_or(0, |insert| insert.params.len());
    let array = |index| inserts.iter().map(|insert| &insert.params[index]).collect();
    (0..count).map(array).collect()
}

/// What stands before, inside and after `VALUES (…)`.
fn split_insert(sql: &str) -> Option<(&str, &str, &str)> {
    let (into, rest) = sql.split_once("VALUES (")?;
    let (row, on_conflict) = rest.split_once(')')?;
    Some((into, row, on_conflict))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::sql::database::statement;

    #[test]
    fn only_small_inserts_of_one_kind_are_joined() {
        const INSERT: &str = "INSERT INTO t (a, b, c) VALUES ($1, $2, 0) ON CONFLICT DO NOTHING";
        let insert = |bytes| statement!(INSERT, 1, vec![0; bytes]);
        let update = || statement!("UPDATE t SET a = $1", 1);
        assert!(can_join(&insert(0), &insert(MAX_BLOB_BYTES)));
        assert!(!can_join(&insert(0), &insert(MAX_BLOB_BYTES + 1)));
        assert!(!can_join(&insert(0), &update()));
        assert!(!can_join(&update(), &update()));
        assert_eq!(
            with_arrays(INSERT, &[Type::INT8, Type::BYTEA]).unwrap(),
            "INSERT INTO t (a, b, c) SELECT p1, p2, 0 FROM unnest($1::int8[], $2::bytea[]) \
             AS given(p1, p2) ON CONFLICT DO NOTHING"
        );
    }
}
