//! The stored forms of a repository's baseline and of its new commits. Both are CBOR with numbered
//! fields, to which a later release may only add.

use std::collections::HashMap;
use std::path::Path;

use gix::ObjectId;
use gix::bstr::ByteSlice;
use gix::objs::{CommitRefIter, Kind};
use minicbor::bytes::ByteVec;
use minicbor::{Decode, Encode};

use crate::files::as_bstr;
use crate::objects::GitObject;
use crate::{Error, Result};

/// The file in a sandbox's `.git` that contains its [`CommitBaseline`].
pub const BASELINE_FILE: &str = "alibi-baseline";
pub(super) const MAX_BRANCH_COUNT: usize = 1000;
pub(super) const MAX_OBJECT_COUNT: usize = 1_000_000;
/// The limit on the total uncompressed size of all objects. It keeps an encoded [`CommitSet`] below
/// the recorder's maximum content size.
pub(super) const MAX_OBJECT_BYTES: usize = 240 << 20;

/// The differences between a sandbox's initial repository and the host's.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct CommitBaseline {
    /// The subdirectory that the sandbox saw as the root of the working tree.
    #[cbor(n(0), with = "minicbor::bytes")]
    pub(super) prefix: Vec<u8>,
    /// Each substitute or replacement object's id, with the id of an object that it replaces.
    #[n(1)]
    pub(super) originals: Vec<[StoredId; 2]>,
    /// Each root tree's id, with the id of its tree at `prefix`.
    #[n(2)]
    pub(super) subtrees: Vec<[StoredId; 2]>,
    /// The host's blobs that have the tokens for the sandbox's placeholders.
    #[n(3)]
    pub(super) token_sources: Vec<StoredId>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct StoredId(pub ObjectId);

impl<C> Encode<C> for StoredId {
    fn encode<W: minicbor::encode::Write>(
        &self,
        encoder: &mut minicbor::Encoder<W>,
        _: &mut C,
    ) -> Result<(), minicbor::encode::Error<W::Error>> {
        encoder.bytes(self.0.as_slice())?.ok()
    }
}

impl<'a, C> Decode<'a, C> for StoredId {
    fn decode(
        decoder: &mut minicbor::Decoder<'a>,
        _: &mut C,
    ) -> Result<Self, minicbor::decode::Error> {
        let id = ObjectId::try_from(decoder.bytes()?);
        id.map(Self).map_err(|_| minicbor::decode::Error::message("invalid object id length"))
    }
}

fn encode_cbor(value: impl Encode<()>) -> Vec<u8> {
    minicbor::to_vec(value).expect("writing to memory cannot fail")
}

fn decode_cbor<T: for<'a> Decode<'a, ()>>(bytes: &[u8]) -> Result<T> {
    minicbor::decode(bytes).map_err(|error| Error::InvalidRecord(error.to_string()))
}

impl CommitBaseline {
    pub(crate) fn new(
        prefix: &Path,
        originals: impl Iterator<Item = [ObjectId; 2]>,
        subtrees: &[[ObjectId; 2]],
        token_sources: &[ObjectId],
    ) -> Self {
        Self {
            prefix: as_bstr(prefix).to_vec(),
            originals: originals.map(|pair| pair.map(StoredId)).collect(),
            subtrees: subtrees.iter().map(|pair| pair.map(StoredId)).collect(),
            token_sources: token_sources.iter().copied().map(StoredId).collect(),
        }
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        encode_cbor(self)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        decode_cbor(bytes)
    }
}

#[derive(Debug, Encode, Decode)]
pub(super) struct StoredBranch {
    /// The part of the branch name after `alibi/RUN/`.
    #[cbor(n(0), with = "minicbor::bytes")]
    pub name: Vec<u8>,
    #[n(1)]
    pub tip: StoredId,
}

#[derive(Debug, Encode, Decode)]
pub(super) struct StoredObject {
    /// The object type: `blob`, `tree`, `commit` or `tag`.
    #[n(0)]
    pub kind: String,
    #[n(1)]
    pub data: ByteVec,
}

/// The commits that were made in one repository of a sandbox, with the objects that the host lacks.
/// Object ids are not stored; they are recomputed from the content.
#[derive(Debug, Encode, Decode)]
pub struct CommitSet {
    #[n(0)]
    pub(super) branches: Vec<StoredBranch>,
    /// The objects in topological order: each commit follows its parents.
    #[n(1)]
    pub(super) objects: Vec<StoredObject>,
    /// The part of the baseline that the objects refer to.
    #[n(2)]
    pub(super) baseline: CommitBaseline,
}

impl CommitSet {
    pub fn encode(&self) -> Vec<u8> {
        encode_cbor(self)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let commit_set: Self = decode_cbor(bytes)?;
        check_limit(commit_set.branches.len(), MAX_BRANCH_COUNT, "branches")?;
        check_limit(commit_set.objects.len(), MAX_OBJECT_COUNT, "objects")?;
        let CommitBaseline { originals, subtrees, token_sources, .. } = &commit_set.baseline;
        let tips = commit_set.branches.iter().map(|branch| &branch.tip);
        let mut ids = originals.iter().chain(subtrees).flatten().chain(token_sources).chain(tips);
        if ids.any(|id| id.0.kind() != commit_set.hash_kind()) {
            return Err(Error::InvalidRecord("it mixes hash functions".into()));
        }
        Ok(commit_set)
    }

    pub(super) fn hash_kind(&self) -> gix::hash::Kind {
        self.branches.first().map_or(gix::hash::Kind::Sha1, |branch| branch.tip.0.kind())
    }

    fn list_data(&self, kind: Kind) -> impl Iterator<Item = &[u8]> {
        let objects =
            self.objects.iter().filter(move |object| object.kind.as_bytes() == kind.as_bytes());
        objects.map(|object| &object.data[..])
    }

    /// The content of each new file version.
    pub fn list_blobs(&self) -> impl Iterator<Item = &[u8]> {
        self.list_data(Kind::Blob)
    }

    /// Each commit's id in the sandbox and its subject, parents first. A subject is unescaped text
    /// from the sandbox.
    pub fn list_commits(&self) -> impl Iterator<Item = Result<(String, String)>> {
        self.list_data(Kind::Commit).map(|data| {
            let id = gix::objs::compute_hash(self.hash_kind(), Kind::Commit, data)?;
            let message = CommitRefIter::from_bytes(data, id.kind()).message()?;
            Ok((id.to_string(), message.lines().next().unwrap_or_default().to_str_lossy().into()))
        })
    }

    /// Returns the objects by id, and the ids of the commits in their stored order.
    pub(super) fn hash_objects(&self) -> Result<(HashMap<ObjectId, GitObject>, Vec<ObjectId>)> {
        let mut objects = HashMap::new();
        let mut commit_ids = Vec::new();
        for stored_object in &self.objects {
            let kind = Kind::from_bytes(stored_object.kind.as_bytes())?;
            let object = GitObject { kind, data: stored_object.data.to_vec() };
            let id = object.compute_id(self.hash_kind())?;
            if objects.insert(id, object).is_none() && kind == Kind::Commit {
                commit_ids.push(id);
            }
        }
        Ok((objects, commit_ids))
    }
}

pub(super) fn check_limit(value: usize, limit: usize, unit: &'static str) -> Result<()> {
    if value > limit { Err(Error::LimitExceeded { limit, unit }) } else { Ok(()) }
}
