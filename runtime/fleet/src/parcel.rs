//! Files on their way through a pool's object store. Whoever finds one gone asks for it again.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use async_nats::jetstream::object_store::{Config, ObjectStore};
use futures_util::StreamExt;
use tokio::fs::File;

use tokio::time::timeout;
use tokio_util::io::ReaderStream;

use crate::{Fleet, Result, nats, unique};

/// Of one that nobody fetches.
const LIFE: Duration = Duration::from_hours(1);
const SILENCE: Duration = Duration::from_secs(10);
const PIECE: usize = 256 << 10;

impl Fleet {
    /// Returns the parcel's name.
    pub async fn post(&self, pool: &str, file: &Path) -> Result<String> {
        let name = unique();
        self.bucket(pool)
            .await?
            .put(&*name, &mut File::open(file).await?)
            .await
            .map_err(nats)?;
        Ok(name)
    }

    /// A parcel can be fetched once. This needs no blocking thread, since its callers may be holding them all.
    pub async fn fetch(&self, pool: &str, name: String, file: &Path) -> Result<()> {
        let (bucket, mut file) = (self.bucket(pool).await?, std::fs::File::create(file)?);
        let mut pieces = ReaderStream::with_capacity(bucket.get(&name).await.map_err(nats)?, PIECE);
        while let Some(piece) = timeout(SILENCE, pieces.next()).await.map_err(nats)? {
            file.write_all(&piece?)?;
        }
        tokio::spawn(async move { bucket.delete(name).await });
        Ok(())
    }

    async fn bucket(&self, pool: &str) -> Result<ObjectStore> {
        let bucket = format!("proctor_{pool}");
        match self.jetstream.get_object_store(&bucket).await {
            Ok(bucket) => Ok(bucket),
            Err(_) => self
                .jetstream
                .create_object_store(Config {
                    bucket,
                    max_age: LIFE,
                    ..Config::default()
                })
                .await
                .map_err(nats),
        }
    }
}
