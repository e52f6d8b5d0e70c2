"""Starts real tarn and etcd processes on loopback, and real clients against them."""
