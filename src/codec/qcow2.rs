//! A disk as a qcow2 file (version 3), computed on demand from where its zeros are.
//!
//! The file holds, in order: the header, the L1 table, the refcount table, the refcount blocks, the L2 tables, and the
//! clusters that have data, in the disk's order. Entity tags and stored checksums stand for exactly this layout.

use std::ops::Range;

use bytes::Bytes;

use super::zero_frame::ZEROS;
use super::{CodecError, Disk};

const CLUSTER_BITS: u32 = 16;
const CLUSTER: u64 = 1 << CLUSTER_BITS;
/// Entries in one cluster of the L1, L2 or refcount table.
const POINTERS: u64 = CLUSTER / 8;
/// Counts of 16 bits in one refcount block.
const REFCOUNT_ORDER: u32 = 4;
const REFCOUNTS: u64 = CLUSTER / 2;
/// Marks a cluster whose refcount is exactly one.
const COPIED: u64 = 1 << 63;
const HEADER_LENGTH: u32 = 104;
/// qemu ignores the part of a virtual size that does not fill a sector.
const SECTOR: u64 = 512;

/// A stretch of the disk that has data.
struct Run {
    clusters: Range<u64>,
    /// The number of data clusters in all earlier runs.
    data_before: u64,
}

impl Run {
    fn data_end(&self) -> u64 {
        self.data_before + self.clusters.end - self.clusters.start
    }
}

/// All positions are in clusters.
pub(crate) struct Qcow2 {
    disk_size: u64,
    runs: Vec<Run>,
    /// The L1 index of each L2 table, in the file's order.
    l2_tables: Vec<u64>,
    refcount_table: u64,
    refcount_blocks: u64,
    first_l2: u64,
    first_data: u64,
    end: u64,
}

impl Qcow2 {
    /// Blocks.
    pub(crate) fn new(disk: &Disk) -> Result<Self, CodecError> {
        let mut runs: Vec<Run> = Vec::new();
        for extent in disk.data_extents()? {
            let clusters = extent.start / CLUSTER..extent.end.div_ceil(CLUSTER);
            match runs.last_mut() {
                Some(run) if run.clusters.end >= clusters.start => run.clusters.end = clusters.end,
                _ => {
                    let data_before = runs.last().map_or(0, Run::data_end);
                    runs.push(Run { clusters, data_before });
                }
            }
        }
        let data = runs.last().map_or(0, Run::data_end);
        let mut l2_tables: Vec<u64> =
            runs.iter().flat_map(|run| run.clusters.start / POINTERS..run.clusters.end.div_ceil(POINTERS)).collect();
        l2_tables.dedup();

        let refcount_table = 1 + l1_entries(disk.size()).div_ceil(POINTERS);
        // The refcount blocks count themselves too. One cluster of refcount table covers 16 TiB, far above any disk here.
        let refcount_blocks = refcount_table + 1;
        let others = refcount_blocks + l2_tables.len() as u64 + data;
        let first_l2 = refcount_blocks + others.div_ceil(REFCOUNTS - 1);
        let first_data = first_l2 + l2_tables.len() as u64;
        Ok(Self {
            disk_size: disk.size(),
            runs,
            l2_tables,
            refcount_table,
            refcount_blocks,
            first_l2,
            first_data,
            end: first_data + data,
        })
    }

    /// The file's size in bytes.
    pub(crate) fn size(&self) -> u64 {
        self.end * CLUSTER
    }

    /// Reads between one and `most` bytes of the file. `offset` is within it. Blocks.
    pub(crate) fn read(&self, disk: &Disk, offset: u64, most: usize) -> Result<Bytes, CodecError> {
        let cluster = offset / CLUSTER;
        let skip = offset % CLUSTER;
        let at_most = |count: u64| usize::try_from(count).map_or(most, |count| count.min(most)).max(1);
        let Some(data) = cluster.checked_sub(self.first_data) else {
            let mut rest = Bytes::from(self.metadata(cluster)).split_off(usize::try_from(skip).unwrap_or(0));
            return Ok(rest.split_to(at_most(CLUSTER - skip)));
        };
        let run = &self.runs[self.runs.partition_point(|run| run.data_before <= data) - 1];
        let start = (run.clusters.start + data - run.data_before) * CLUSTER + skip;
        let length = at_most(run.clusters.end * CLUSTER - start);
        // The disk may end inside its last cluster.
        if start < self.disk_size { disk.read(start, length) } else { Ok(Bytes::from_static(&ZEROS[..length])) }
    }

    fn metadata(&self, cluster: u64) -> Vec<u8> {
        let mut bytes = if cluster == 0 {
            self.header()
        } else if cluster < self.refcount_table {
            pointers(cluster - 1, COPIED, |index| {
                self.l2_tables.binary_search(&index).ok().map(|at| self.first_l2 + at as u64)
            })
        } else if cluster < self.refcount_blocks {
            pointers(0, 0, |index| Some(self.refcount_blocks + index).filter(|block| *block < self.first_l2))
        } else if cluster < self.first_l2 {
            let first = (cluster - self.refcount_blocks) * REFCOUNTS;
            (first..self.end.min(first + REFCOUNTS)).flat_map(|_| 1_u16.to_be_bytes()).collect()
        } else {
            let table = self.l2_tables[usize::try_from(cluster - self.first_l2).unwrap_or(0)];
            pointers(table, COPIED, |guest| {
                let run = self.runs.get(self.runs.partition_point(|run| run.clusters.end <= guest))?;
                Some(self.first_data + run.data_before + guest.checked_sub(run.clusters.start)?)
            })
        };
        bytes.resize(1 << CLUSTER_BITS, 0);
        bytes
    }

    /// Fields that are left zero say: no backing file, encryption, snapshots, features or extensions.
    fn header(&self) -> Vec<u8> {
        let l1_size = u32::try_from(l1_entries(self.disk_size)).unwrap_or(u32::MAX);
        let mut header = vec![0; HEADER_LENGTH as usize];
        for (offset, field) in [
            (0, &b"QFI\xfb"[..]),
            (4, &3_u32.to_be_bytes()),
            (20, &CLUSTER_BITS.to_be_bytes()),
            (24, &self.disk_size.next_multiple_of(SECTOR).to_be_bytes()),
            (36, &l1_size.to_be_bytes()),
            (40, &CLUSTER.to_be_bytes()),
            (48, &(self.refcount_table * CLUSTER).to_be_bytes()),
            (56, &1_u32.to_be_bytes()),
            (96, &REFCOUNT_ORDER.to_be_bytes()),
            (100, &HEADER_LENGTH.to_be_bytes()),
        ] {
            header[offset..offset + field.len()].copy_from_slice(field);
        }
        header
    }
}

/// An empty disk gets one too, since qemu takes a cluster of L1 table with no entry for a leak.
fn l1_entries(disk_size: u64) -> u64 {
    disk_size.div_ceil(CLUSTER * POINTERS).max(1)
}

/// The `page`th cluster of a table, whose entries point at the clusters that `target` gives.
fn pointers(page: u64, flags: u64, target: impl Fn(u64) -> Option<u64>) -> Vec<u8> {
    let entry = |index| target(index).map_or(0, |cluster| (cluster * CLUSTER) | flags);
    (page * POINTERS..(page + 1) * POINTERS).flat_map(|index| entry(index).to_be_bytes()).collect()
}
