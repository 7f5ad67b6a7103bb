mod incast;
mod keys;
mod recovery;
mod seeds;
mod stream;
