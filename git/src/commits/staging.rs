//! The host's objects, with new ones in memory until all are verified.

use gix::objs::{Data, Kind, Tree, Write as _};
use gix::{ObjectId, oid};

use crate::objects::{GitObject, ObjectReader};
use crate::{Repository, Result};

pub(super) struct StagedObjects<'a> {
    pub host: ObjectReader<'a>,
    hash_kind: gix::hash::Kind,
    objects: std::collections::HashMap<ObjectId, GitObject>,
    /// Each after the objects that it refers to, so an interrupted write leaves no broken link.
    ordered_ids: Vec<ObjectId>,
}

impl<'a> StagedObjects<'a> {
    pub fn new(host: ObjectReader<'a>, hash_kind: gix::hash::Kind) -> Self {
        Self { host, hash_kind, objects: Default::default(), ordered_ids: Vec::new() }
    }

    pub fn add_object(&mut self, kind: Kind, data: Vec<u8>) -> Result<ObjectId> {
        let object = GitObject { kind, data };
        let id = object.compute_id(self.hash_kind)?;
        if !self.host.contains(&id) && self.objects.insert(id, object).is_none() {
            self.ordered_ids.push(id);
        }
        Ok(id)
    }

    pub fn add_tree(&mut self, mut tree: Tree) -> Result<ObjectId> {
        tree.entries.sort();
        self.add_object(Kind::Tree, GitObject::from_tree(&tree).data)
    }

    pub fn write_to_repository(&self, repository: &Repository) -> Result<()> {
        let directory = repository.common_directory.join("objects");
        let store = gix::odb::loose::Store::at(directory, self.hash_kind);
        for id in &self.ordered_ids {
            let object = &self.objects[id];
            store.write_buf_with_known_id(object.kind, &object.data, *id)?;
        }
        Ok(())
    }
}

impl gix::objs::Find for StagedObjects<'_> {
    fn try_find<'a>(&self, id: &oid, buffer: &'a mut Vec<u8>) -> gix::Result<Option<Data<'a>>> {
        let Some(object) = self.objects.get(id) else { return self.host.try_find(id, buffer) };
        buffer.clone_from(&object.data);
        Ok(Some(Data { kind: object.kind, data: buffer, object_hash: self.hash_kind }))
    }
}
