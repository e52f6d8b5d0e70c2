libtarn_a_SOURCES += server/s3/date.c
libtarn_a_SOURCES += server/s3/date.h
libtarn_a_SOURCES += server/s3/xml_reader.c
libtarn_a_SOURCES += server/s3/xml_reader.h
libtarn_a_SOURCES += server/s3/xml_writer.c
libtarn_a_SOURCES += server/s3/xml_writer.h
