"""HDF5: h5py says where a dataset's bytes are, and the core and isal read them where they can."""
