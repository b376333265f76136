//! The table `jobs`.

use super::backend::Backend;
use super::database::{Statement, statement};
use super::row::Row;
use crate::error::Result;
use crate::store::{Job, JobKind};

pub fn insert(job: &Job) -> Statement {
    let sql = "INSERT INTO jobs (kind, id, subject, detail) VALUES ($1, $2, $3, $4)";
    statement!(
        sql,
        job.kind as i64,
        job.id,
        job.subject.to_vec(),
        job.detail.clone()
    )
}

pub async fn some(backend: &Backend, kind: JobKind, limit: usize) -> Result<Vec<Job>> {
    let sql = "SELECT id, subject, detail FROM jobs WHERE kind = $1 ORDER BY id LIMIT $2";
    let rows = backend
        .query(statement!(sql, kind as i64, limit as i64))
        .await?;
    let read = |row: &Row| {
        let (id, subject) = (row.get("id")?, row.get("subject")?);
        let detail = row.get("detail")?;
        Ok(Job {
            kind,
            id,
            subject,
            detail,
        })
    };
    rows.iter().map(read).collect()
}

/// If this loses a race, the jobs are done again.
pub async fn finish(backend: &Backend, jobs: &[Job]) -> Result<()> {
    let sql = "DELETE FROM jobs WHERE kind = $1 AND id = $2";
    let delete = |job: &Job| statement!(sql, job.kind as i64, job.id);
    backend.commit(jobs.iter().map(delete).collect()).await?;
    Ok(())
}
