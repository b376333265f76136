cmake_minimum_required(VERSION 3.20)
project(square C)
add_executable(square square.c)
