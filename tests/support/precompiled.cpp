// The object file that goes with precompiled.hpp.
