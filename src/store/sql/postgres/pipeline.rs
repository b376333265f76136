//! Runs statements on one connection, and translates their values.

use std::error::Error;

use bytes::BytesMut;
use deadpool_postgres::ClientWrapper;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryStreamExt};
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use super::bulk;
use crate::offload;
use crate::store::sql::database::{LARGE_BYTES, Statement};
use crate::store::sql::row::{Row, Value};

const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
/// While a large statement travels, its transaction counts as idle.
const ALLOW_LONG: &str =
    "SET LOCAL idle_in_transaction_session_timeout = '60s'; SET LOCAL statement_timeout = '60s'";
/// What follows it takes locks that others need.
const ALLOW_SHORT: &str = "SET LOCAL idle_in_transaction_session_timeout = '3s'";

type AnyError = Box<dyn Error + Send + Sync>;

pub fn is_large(statement: &Statement) -> bool {
    largest_blob(statement) as u64 > LARGE_BYTES
}

/// The length of the largest parameter that is a blob.
pub fn largest_blob(statement: &Statement) -> usize {
    let len = |param: &Value| match param {
        Value::Blob(bytes) => bytes.len(),
        _ => 0,
    };
    statement.params.iter().map(len).max().unwrap_or_default()
}

/// Sends all the statements before it reads any answer, so a transaction takes one round trip. Gives the rows of each,
/// and the size of the largest row.
pub async fn run(
    client: &ClientWrapper,
    statements: &[Statement],
    as_transaction: bool,
) -> Result<(Vec<Vec<Row>>, usize), tokio_postgres::Error> {
    let mut requests: Vec<BoxFuture<'_, Result<Vec<tokio_postgres::Row>, _>>> = Vec::new();
    let simple = |sql| {
        client
            .batch_execute(sql)
            .map(|done| done.map(|()| Vec::new()))
            .boxed()
    };
    if as_transaction {
        requests.push(simple(BEGIN));
    }
    for group in statements.chunk_by(bulk::can_join) {
        let statement = &group[0];
        let prepared = client.prepare_cached(&statement.sql).await?;
        let request = if group.len() > 1
            && let Some(sql) = bulk::with_arrays(&statement.sql, prepared.params())
        {
            let prepared = client.prepare_cached(&sql).await?;
            query(client, prepared, bulk::arrays(group)).boxed()
        } else {
            query(client, prepared, statement.params.iter().collect()).boxed()
        };
        if is_large(statement) {
            requests.extend([simple(ALLOW_LONG), request, simple(ALLOW_SHORT)]);
        } else {
            requests.push(request);
        }
    }
    // After an error, COMMIT rolls back.
    if as_transaction {
        requests.push(simple("COMMIT"));
    }

    // A request is encoded and sent when it is first polled.
    let sent: Vec<_> = offload::copy(statements.iter().map(largest_blob).sum(), || {
        let first_polls = requests.iter_mut().map(|request| request.now_or_never());
        first_polls.collect()
    });
    let mut results = Vec::new();
    for (request, early) in requests.into_iter().zip(sent) {
        results.push(match early {
            Some(result) => result,
            None => request.await,
        });
    }
    let results = results.into_iter().collect::<Result<Vec<_>, _>>()?;
    let sizes = results
        .iter()
        .flatten()
        .map(tokio_postgres::Row::raw_size_bytes);
    let (bytes, largest) = (sizes.clone().sum(), sizes.max().unwrap_or_default());
    let read = || results.into_iter().map(|rows| read_rows(&rows)).collect();
    let rows: Result<_, _> = offload::copy(bytes, read);
    Ok((rows?, largest))
}

async fn query(
    client: &ClientWrapper,
    prepared: tokio_postgres::Statement,
    params: Vec<impl ToSql>,
) -> Result<Vec<tokio_postgres::Row>, tokio_postgres::Error> {
    client
        .query_raw(&prepared, params)
        .await?
        .try_collect()
        .await
}

fn read_rows(rows: &[tokio_postgres::Row]) -> Result<Vec<Row>, tokio_postgres::Error> {
    let read =
        |row: &tokio_postgres::Row| (0..row.len()).map(|column| row.try_get(column)).collect();
    let values = rows.iter().map(read).collect::<Result<_, _>>()?;
    let columns = rows.first().map_or(&[][..], tokio_postgres::Row::columns);
    Ok(Row::all(
        columns.iter().map(tokio_postgres::Column::name),
        values,
    ))
}

impl ToSql for Value {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, AnyError> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Int(number) => number.to_sql_checked(kind, out),
            Self::Text(text) => (&**text).to_sql_checked(kind, out),
            Self::Blob(bytes) => (&**bytes).to_sql_checked(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl FromSql<'_> for Value {
    fn from_sql(kind: &Type, raw: &[u8]) -> Result<Self, AnyError> {
        Ok(match *kind {
            Type::INT8 => i64::from_sql(kind, raw)?.into(),
            Type::TEXT => <&str>::from_sql(kind, raw)?.into(),
            _ => raw.to_vec().into(),
        })
    }

    fn from_sql_null(_: &Type) -> Result<Self, AnyError> {
        Ok(Self::Null)
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
